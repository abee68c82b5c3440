//! The forward and backward passes of an MLP for training, each fused over all layers for one chunk of rows at a time.

use super::{
    activation::Activation,
    layer::Layer,
    network::{CHUNK_ROWS, Mlp},
    rows::Rows,
};
use crate::parallel;

/// A batch is divided into at most this many parts, which threads can share. Each part has a gradient of its own, and
/// the division depends only on the batch's size, so the result does not depend on the threads.
pub(super) const MAX_PARTS: usize = 4;
/// With fewer rows, adding a part's gradient to the others would take much of its time.
const MIN_PART_ROWS: usize = 4 * CHUNK_ROWS;

/// Returns the number of rows in each part of a batch but the last. It is a whole number of chunks.
fn part_rows(batch_size: usize) -> usize {
    batch_size.div_ceil((batch_size / MIN_PART_ROWS).clamp(1, MAX_PARTS)).next_multiple_of(CHUNK_ROWS)
}

/// What the backward pass of one part of a batch writes.
#[derive(Clone, Debug)]
pub(super) struct PartGradient {
    /// The gradient of each layer's parameters.
    pub layers: Vec<Layer>,
    /// The gradient of a chunk's outputs and that of its inputs, which alternate from layer to layer.
    buffers: [Vec<f32>; 2],
}

impl PartGradient {
    /// Returns the buffer from which [`TrainableMlp::backward_chunk`] takes the gradient of the outputs.
    pub fn of_outputs(&mut self, rows: usize) -> &mut [f32] {
        &mut self.buffers[0][..rows * self.layers[self.layers.len() - 1].stride()]
    }

    pub fn zero(&mut self) {
        self.layers.iter_mut().for_each(Layer::zero);
    }

    pub fn add(&mut self, other: &Self) {
        self.layers.iter_mut().zip(&other.layers).for_each(|(sum, other)| sum.add(other));
    }
}

/// An [`Mlp`] that also computes the gradient of its parameters.
///
/// Inputs are `[rows, inputs]`, whereas outputs and their gradient are `[outputs, rows]`. The tape is the caller's
/// buffer for the activations that the forward pass saves for the backward pass.
#[derive(Debug)]
pub struct TrainableMlp {
    mlp: Mlp,
    /// The transpose of each layer but the first, which backpropagates a gradient to that layer's inputs.
    transposed: Vec<Layer>,
    /// After a backward pass, the first has the whole gradient.
    parts: Vec<PartGradient>,
}

impl TrainableMlp {
    pub fn new(mlp: Mlp) -> Self {
        let transpose = |layer: &Layer| Layer::new(layer.outputs, layer.inputs, Activation::Identity);
        let transposed = mlp.layers[1..].iter().map(transpose).collect();
        Self { transposed, parts: Vec::new(), mlp }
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
        let (input_width, tape_width, stride) = (self.inputs(), self.tape_width(), self.last_layer().stride());
        let batch_size = inputs.len() / input_width;
        let rows = part_rows(batch_size);
        let mut columns: Vec<_> = outputs.chunks_mut(batch_size).map(|column| column.chunks_mut(rows)).collect();
        let part_outputs = std::iter::repeat_with(|| columns.iter_mut().flat_map(Iterator::next).collect::<Vec<_>>());
        let parts = inputs.chunks(rows * input_width).zip(tape.chunks_mut(rows * tape_width)).zip(part_outputs);
        parallel::for_each(parts, |((inputs, tape), mut outputs)| {
            let chunks = inputs.chunks(CHUNK_ROWS * input_width).zip(tape.chunks_mut(CHUNK_ROWS * tape_width));
            for (chunk, (inputs, tape)) in chunks.enumerate() {
                let results = self.forward_chunk(Rows::matrix(inputs, input_width), tape);
                // Transpose the chunk's outputs from `[rows, outputs]`.
                for (output, targets) in outputs.iter_mut().enumerate() {
                    for (target, row) in targets[chunk * CHUNK_ROWS..].iter_mut().zip(results.chunks_exact(stride)) {
                        *target = row[output];
                    }
                }
            }
        });
    }

    /// Computes the gradient of the parameters, replacing the previous one.
    ///
    /// `inputs` and `tape` must come from a call of [`forward`](Self::forward) with the same weights.
    pub fn backward(&mut self, inputs: &[f32], tape: &[f32], output_gradient: &[f32]) {
        let (input_width, tape_width, stride) = (self.inputs(), self.tape_width(), self.last_layer().stride());
        let batch_size = inputs.len() / input_width;
        let (rows, mut parts) = (part_rows(batch_size), std::mem::take(&mut self.parts));
        parts.resize_with(batch_size.div_ceil(rows), || self.new_gradient());
        parallel::for_each(parts.iter_mut().zip((0..).step_by(rows)), |(part, first)| {
            part.zero();
            for start in (first..batch_size.min(first + rows)).step_by(CHUNK_ROWS) {
                let end = batch_size.min(start + CHUNK_ROWS);
                // Transpose the chunk's part of the output gradient to `[rows, outputs]`, padded with zeros.
                let gradient = part.of_outputs(end - start);
                gradient.fill(0.);
                for (output, values) in output_gradient.chunks(batch_size).enumerate() {
                    for (row, &value) in gradient.chunks_exact_mut(stride).zip(&values[start..]) {
                        row[output] = value;
                    }
                }
                let inputs = Rows::matrix(&inputs[start * input_width..end * input_width], input_width);
                self.backward_chunk(part, inputs, &tape[start * tape_width..end * tape_width]);
            }
        });
        let (total, others) = parts.split_first_mut().expect("a batch is not empty");
        others.iter().for_each(|part| total.add(part));
        self.parts = parts;
    }

    fn inputs(&self) -> usize {
        self.mlp.layers[0].inputs
    }

    fn last_layer(&self) -> &Layer {
        &self.mlp.layers[self.mlp.layers.len() - 1]
    }

    pub(super) fn new_gradient(&self) -> PartGradient {
        PartGradient { layers: self.mlp.layers.clone(), buffers: self.mlp.buffers.clone() }
    }

    /// Fills `tape` for at most [`CHUNK_ROWS`] rows, and returns its part that holds the last layer's outputs.
    pub(super) fn forward_chunk<'t>(&self, inputs: Rows<'_>, mut tape: &'t mut [f32]) -> &'t mut [f32] {
        let (mut current, mut stride): (&mut [f32], _) = (&mut [], 0);
        for (index, layer) in self.mlp.layers.iter().enumerate() {
            let outputs = tape.split_off_mut(..inputs.count() * layer.stride()).expect("the tape holds every layer");
            self.mlp.kernel.forward(layer, if index == 0 { inputs } else { Rows::matrix(current, stride) }, outputs);
            (current, stride) = (outputs, layer.stride());
        }
        current
    }

    /// Adds to the gradient of the parameters. `tape` is exactly what [`forward_chunk`](Self::forward_chunk) filled.
    pub(super) fn backward_chunk(&self, part: &mut PartGradient, inputs: Rows<'_>, mut tape: &[f32]) {
        let (Mlp { layers, kernel, .. }, [gradient, input_gradient]) = (&self.mlp, &mut part.buffers);
        let rows = inputs.count();
        for (index, parameter_gradient) in part.layers.iter_mut().enumerate().rev() {
            let stride = parameter_gradient.stride();
            let outputs = tape.split_off(tape.len() - rows * stride..).expect("the tape holds every layer");
            let layer_inputs = if index == 0 {
                inputs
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

    /// Adds part of the gradient from the last [`backward`](Self::backward) to `weight` and `bias`. The arguments
    /// select the part as they do for [`load`](Self::load).
    pub fn add_gradient(&mut self, layer: usize, first_output: usize, weight: &mut [f32], bias: &mut [f32]) {
        self.parts[0].layers[layer].add_to(first_output, weight, bias);
    }
}
