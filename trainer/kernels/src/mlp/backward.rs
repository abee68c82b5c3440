//! The backward pass, fused over all layers for a few rows at a time.

use super::{
    Activation, CHUNK_ROWS, Mlp,
    kernel::{Layer, Rows},
};

/// An [`Mlp`] that can also give the gradient of its parameters. Its outputs and their gradients are `[outputs, rows]`.
#[derive(Debug)]
pub struct Trainable {
    mlp: Mlp,
    /// Each layer but the first, transposed.
    reversed: Vec<Layer>,
    /// The gradient, in the layout of the layers.
    sums: Vec<Layer>,
}

impl Trainable {
    pub fn new(mlp: Mlp) -> Self {
        let reverse = |layer: &Layer| Layer::new(layer.outputs, layer.inputs, Activation::Identity);
        Self { reversed: mlp.layers[1..].iter().map(reverse).collect(), sums: mlp.layers.clone(), mlp }
    }

    /// Sets a layer's outputs from `first` on. `weight` is `[outputs, inputs]`.
    pub fn load(&mut self, layer: usize, first: usize, weight: &[f32], bias: &[f32]) {
        self.mlp.layers[layer].load(first, weight, bias);
        if layer > 0 {
            self.reversed[layer - 1].load_transposed(first, weight);
        }
    }

    /// The values that a tape needs for each row.
    pub fn tape_width(&self) -> usize {
        self.mlp.layers.iter().map(Layer::stride).sum()
    }

    /// Leaves every layer's outputs on `tape`.
    pub fn forward(&self, inputs: &[f32], tape: &mut [f32], outputs: &mut [f32]) {
        let (layers, width) = (&self.mlp.layers, self.mlp.layers[0].inputs);
        let (total, last) = (inputs.len() / width, &layers[layers.len() - 1]);
        let chunks = inputs.chunks(CHUNK_ROWS * width).zip(tape.chunks_mut(CHUNK_ROWS * self.tape_width()));
        for (chunk, (mut current, mut tape)) in chunks.enumerate() {
            let (rows, mut stride) = (current.len() / width, width);
            for layer in layers {
                let own;
                (own, tape) = tape.split_at_mut(rows * layer.stride());
                (self.mlp.kernel.apply)(layer, Rows::plain(current, stride), own);
                (current, stride) = (own, layer.stride());
            }
            for (output, series) in outputs.chunks_mut(total).enumerate().take(last.outputs) {
                let values = current[output..].iter().step_by(stride);
                series[chunk * CHUNK_ROWS..].iter_mut().zip(values).for_each(|(place, value)| *place = *value);
            }
        }
    }

    /// From the inputs and the tape of a [`forward`](Self::forward) with the same weights.
    pub fn backward(&mut self, inputs: &[f32], tape: &[f32], gradients: &[f32]) {
        let (width, tape_width) = (self.mlp.layers[0].inputs, self.tape_width());
        let Self { mlp: Mlp { layers, activations: [deltas, earlier], kernel }, reversed, sums } = self;
        sums.iter_mut().for_each(Layer::clear);
        let (total, last) = (inputs.len() / width, layers[layers.len() - 1].stride());
        for (chunk, (inputs, mut tape)) in
            inputs.chunks(CHUNK_ROWS * width).zip(tape.chunks(CHUNK_ROWS * tape_width)).enumerate()
        {
            let rows = inputs.len() / width;
            deltas[..rows * last].fill(0.);
            for (output, series) in gradients.chunks(total).enumerate() {
                let places = deltas[output..rows * last].iter_mut().step_by(last);
                places.zip(&series[chunk * CHUNK_ROWS..]).for_each(|(place, value)| *place = *value);
            }
            for (index, sum) in sums.iter_mut().enumerate().rev() {
                let (outputs, own) =
                    (tape.split_off(tape.len() - rows * sum.stride()..), &mut deltas[..rows * sum.stride()]);
                let outputs = outputs.expect("the tape has every layer");
                let Some(before) = index.checked_sub(1) else {
                    (kernel.differentiate)(sum, Rows::plain(inputs, width), outputs, own);
                    break;
                };
                let stride = layers[before].stride();
                (kernel.differentiate)(sum, Rows::plain(&tape[tape.len() - rows * stride..], stride), outputs, own);
                (kernel.apply)(&reversed[before], Rows::plain(own, sum.stride()), earlier);
                std::mem::swap(deltas, earlier);
            }
        }
    }

    /// Adds what the last [`backward`](Self::backward) found for a layer's outputs from `first` on.
    pub fn add_gradient(&mut self, layer: usize, first: usize, weight: &mut [f32], bias: &mut [f32]) {
        let sums = &mut self.sums[layer];
        let rows = bias.iter_mut().zip(weight.chunks_mut(sums.inputs).map(<[f32]>::iter_mut));
        sums.zip(first, rows, |own, total| *total += *own);
    }
}
