//! The forward and backward passes of an MLP for training, each fused over all layers for one chunk of rows at a time.

use super::{
    activation::Activation,
    layer::Layer,
    network::{CHUNK_ROWS, Mlp},
    rows::Rows,
};

/// An [`Mlp`] that also computes the gradient of its parameters.
///
/// Inputs are `[rows, inputs]`, whereas outputs and their gradient are `[outputs, rows]`. The tape is the caller's
/// buffer for the activations that the forward pass saves for the backward pass.
#[derive(Debug)]
pub struct TrainableMlp {
    mlp: Mlp,
    /// The transpose of each layer but the first, which backpropagates a gradient to that layer's inputs.
    transposed: Vec<Layer>,
    /// The gradient of each layer's parameters.
    parameter_gradients: Vec<Layer>,
}

impl TrainableMlp {
    pub fn new(mlp: Mlp) -> Self {
        let transpose = |layer: &Layer| Layer::new(layer.outputs, layer.inputs, Activation::Identity);
        let transposed = mlp.layers[1..].iter().map(transpose).collect();
        Self { transposed, parameter_gradients: mlp.layers.clone(), mlp }
    }

    /// Sets the parameters of `bias.len()` outputs of a layer, starting at `first_output`. `weight` is
    /// `[outputs, inputs]`.
    pub fn load(&mut self, layer: usize, first_output: usize, weight: &[f32], bias: &[f32]) {
        self.mlp.layers[layer].load(first_output, weight, bias);
        if layer > 0 {
            self.transposed[layer - 1].load_transposed(first_output, weight);
        }
    }

    /// Returns the number of values that the tape must hold for each row.
    pub fn tape_width(&self) -> usize {
        self.mlp.layers.iter().map(Layer::stride).sum()
    }

    /// Computes `outputs`, and saves the activations of every layer on `tape`.
    pub fn forward(&self, inputs: &[f32], tape: &mut [f32], outputs: &mut [f32]) {
        let Mlp { layers, kernel, .. } = &self.mlp;
        let input_width = layers[0].inputs;
        let output_width = layers[layers.len() - 1].outputs;
        let batch_size = inputs.len() / input_width;
        let chunks = inputs.chunks(CHUNK_ROWS * input_width).zip(tape.chunks_mut(CHUNK_ROWS * self.tape_width()));
        for (chunk, (mut current, mut tape)) in chunks.enumerate() {
            let rows = current.len() / input_width;
            let mut stride = input_width;
            for layer in layers {
                let activations = tape.split_off_mut(..rows * layer.stride()).expect("the tape holds every layer");
                kernel.forward(layer, Rows::matrix(current, stride), activations);
                current = activations;
                stride = layer.stride();
            }
            // Transpose the chunk's outputs from `[rows, outputs]`.
            for (output, targets) in outputs.chunks_mut(batch_size).take(output_width).enumerate() {
                let column = current[output..].iter().step_by(stride);
                for (target, &value) in targets[chunk * CHUNK_ROWS..].iter_mut().zip(column) {
                    *target = value;
                }
            }
        }
    }

    /// Computes the gradient of the parameters, replacing the previous one.
    ///
    /// `inputs` and `tape` must come from a call of [`forward`](Self::forward) with the same weights.
    pub fn backward(&mut self, inputs: &[f32], tape: &[f32], output_gradient: &[f32]) {
        let tape_width = self.tape_width();
        let Mlp { layers, buffers: [gradient, input_gradient], kernel } = &mut self.mlp;
        let input_width = layers[0].inputs;
        let output_stride = layers[layers.len() - 1].stride();
        let batch_size = inputs.len() / input_width;
        self.parameter_gradients.iter_mut().for_each(Layer::zero);
        let chunks = inputs.chunks(CHUNK_ROWS * input_width).zip(tape.chunks(CHUNK_ROWS * tape_width));
        for (chunk, (inputs, mut tape)) in chunks.enumerate() {
            let rows = inputs.len() / input_width;
            // Transpose the chunk's part of the output gradient to `[rows, outputs]`, padded with zeros.
            gradient[..rows * output_stride].fill(0.);
            for (output, values) in output_gradient.chunks(batch_size).enumerate() {
                let column = gradient[output..rows * output_stride].iter_mut().step_by(output_stride);
                for (target, &value) in column.zip(&values[chunk * CHUNK_ROWS..]) {
                    *target = value;
                }
            }
            for (index, parameter_gradient) in self.parameter_gradients.iter_mut().enumerate().rev() {
                let stride = parameter_gradient.stride();
                let outputs = tape.split_off(tape.len() - rows * stride..).expect("the tape holds every layer");
                let layer_inputs = if index == 0 {
                    Rows::matrix(inputs, input_width)
                } else {
                    let input_stride = layers[index - 1].stride();
                    Rows::matrix(&tape[tape.len() - rows * input_stride..], input_stride)
                };
                let layer_gradient = &mut gradient[..rows * stride];
                kernel.backward(parameter_gradient, layer_inputs, outputs, layer_gradient);
                if index > 0 {
                    kernel.forward(&self.transposed[index - 1], Rows::matrix(layer_gradient, stride), input_gradient);
                    std::mem::swap(gradient, input_gradient);
                }
            }
        }
    }

    /// Adds part of the gradient from the last [`backward`](Self::backward) to `weight` and `bias`. The arguments
    /// select the part as they do for [`load`](Self::load).
    pub fn add_gradient(&mut self, layer: usize, first_output: usize, weight: &mut [f32], bias: &mut [f32]) {
        self.parameter_gradients[layer].add_to(first_output, weight, bias);
    }
}
