//! Dense layers and then an LSTM or a GRU, over whole sequences, with backpropagation through time.

use std::ops::Range;

use super::{
    activation::Activation,
    cells::{Cell, Step, StepGradient},
    kernel::Kernel,
    layer::{BLOCK_WIDTH, Block, Layer},
    network::{CHUNK_ROWS, Mlp},
    rows::Rows,
    trainable::{MAX_PARTS, PartGradient, TrainableMlp},
};
use crate::parallel;

/// `count` sequences of equal length, which lie one after another.
#[derive(Clone, Copy, Debug)]
pub struct Sequences<'a> {
    pub count: usize,
    /// `[steps, inputs]`.
    pub inputs: &'a [f32],
    /// `[steps]`: 0 where the state is reset before the step, and otherwise 1.
    pub keep: &'a [f32],
}

impl Sequences<'_> {
    fn length(&self) -> usize {
        self.keep.len() / self.count
    }

    /// Divides the sequences evenly into chunks that go through time together.
    fn chunks(&self) -> impl Iterator<Item = Range<usize>> + use<> {
        let (count, size) = (self.count, self.count.div_ceil(self.count.div_ceil(CHUNK_ROWS)));
        (0..count).step_by(size).map(move |start| start..count.min(start + size))
    }

    /// Returns the index of each step that the sequences of `chunk` take at `time`.
    fn steps(&self, chunk: &Range<usize>, time: usize) -> impl Iterator<Item = usize> + use<> {
        let length = self.length();
        chunk.clone().map(move |sequence| sequence * length + time)
    }

    fn rows(&self, chunk: &Range<usize>, time: usize) -> Rows<'_> {
        let (length, width) = (self.length(), self.inputs.len() / self.keep.len());
        Rows::spaced(&self.inputs[(chunk.start * length + time) * width..], chunk.len(), length * width)
    }
}

/// A row's results are bit-identical whatever other sequences are in its batch.
///
/// Layers are numbered as the dense ones, then the map of the cell's input, and then the map of its `h`.
#[derive(Debug)]
pub struct RecurrentMlp {
    cell: Cell,
    size: usize,
    /// The size, padded to whole blocks. Each gate takes this many outputs of the two maps.
    stride: usize,
    /// The dense layers, and the map of the cell's input.
    mlp: TrainableMlp,
    depth: usize,
    state_map: Layer,
    transposed: Layer,
    /// The gradient of `mlp` and of `state_map` for each part of a batch. After a backward pass, the first has their sum.
    parts: Vec<(PartGradient, Layer)>,
    kernel: Kernel,
}

fn blocks(values: &[f32]) -> &[Block] {
    values.as_chunks().0
}

fn blocks_mut(values: &mut [f32]) -> &mut [Block] {
    values.as_chunks_mut().0
}

impl RecurrentMlp {
    /// Returns a network whose parameters are zero. `hidden` lists the width and activation of each dense layer.
    pub fn new(inputs: usize, hidden: &[(usize, Activation)], cell: Cell, size: usize) -> Self {
        let stride = size.next_multiple_of(BLOCK_WIDTH);
        let gates = cell.gates() * stride;
        let state_map = Layer::new(size, gates, Activation::Identity);
        Self {
            cell,
            size,
            stride,
            mlp: TrainableMlp::new(Mlp::new(inputs, &[hidden, &[(gates, Activation::Identity)]].concat())),
            depth: hidden.len(),
            transposed: Layer::new(gates, size, Activation::Identity),
            parts: Vec::new(),
            state_map,
            kernel: Kernel::detect(),
        }
    }

    /// Returns the width of the state: `h`, and then an LSTM's `c`.
    pub fn state_size(&self) -> usize {
        if self.cell == Cell::Lstm { 2 * self.size } else { self.size }
    }

    /// Returns the number of values that the tape must hold for each step.
    pub fn tape_width(&self) -> usize {
        self.mlp.tape_width() + 2 * self.stride
    }

    /// Sets a layer's parameters, which are in PyTorch's layout.
    pub fn load(&mut self, layer: usize, weight: &[f32], bias: &[f32]) {
        if layer < self.depth {
            return self.mlp.load(layer, 0, weight, bias);
        }
        let gates = weight.chunks(weight.len() / self.cell.gates()).zip(bias.chunks(self.size));
        for (first, (weight, bias)) in (0..).step_by(self.stride).zip(gates) {
            if layer == self.depth {
                self.mlp.load(layer, first, weight, bias);
            } else {
                self.state_map.load(first, weight, bias);
                self.transposed.load_transposed(first, weight);
            }
        }
    }

    /// Adds a layer's gradient from the last [`backward`](Self::backward) to `weight` and `bias`.
    pub fn add_gradient(&mut self, layer: usize, weight: &mut [f32], bias: &mut [f32]) {
        let (of_mlp, of_state_map) = &self.parts[0];
        if layer < self.depth {
            return of_mlp.layers[layer].add_to(0, weight, bias);
        }
        let gates = weight.chunks_mut(weight.len() / self.cell.gates()).zip(bias.chunks_mut(self.size));
        for (first, (weight, bias)) in (0..).step_by(self.stride).zip(gates) {
            match layer == self.depth {
                true => of_mlp.layers[layer].add_to(first, weight, bias),
                false => of_state_map.add_to(first, weight, bias),
            }
        }
    }

    /// Writes the state after each step to `states`, which is `[steps, state_size]`. `initial` is `[count, state_size]`.
    /// A `tape` gets what the backward pass needs.
    pub fn forward(
        &self,
        sequences: Sequences<'_>,
        initial: &[f32],
        mut tape: Option<&mut [f32]>,
        mut states: &mut [f32],
    ) {
        let (size, stride, state_size) = (self.size, self.stride, self.state_size());
        let chunks = sequences.chunks().map(|chunk| {
            let steps = chunk.len() * sequences.length();
            let tape = tape
                .as_mut()
                .map(|tape| tape.split_off_mut(..steps * self.tape_width()).expect("the tape holds every step"));
            (chunk, tape, states.split_off_mut(..steps * state_size).expect("each step has a state"))
        });
        parallel::for_each(chunks, |(chunk, mut tape, states)| {
            let rows = chunk.len();
            let mut scratch = vec![0.; if tape.is_some() { 0 } else { rows * self.tape_width() }];
            let mut from_state = vec![0.; rows * self.state_map.stride()];
            let mut parts = [0, 1].map(|_| vec![0.; rows * stride]);
            for (row, state) in initial[chunk.start * state_size..].chunks(state_size).take(rows).enumerate() {
                for (part, values) in parts.iter_mut().zip(state.chunks(size)) {
                    part[row * stride..][..size].copy_from_slice(values);
                }
            }
            for time in 0..sequences.length() {
                let entry = match &mut tape {
                    Some(tape) => tape.split_off_mut(..rows * self.tape_width()).expect("the tape holds every step"),
                    None => &mut scratch,
                };
                let (earlier_h, rest) = entry.split_at_mut(rows * stride);
                let (saved, layers) = rest.split_at_mut(rows * stride);
                self.reset(&mut parts, sequences, &chunk, time);
                let [h, c] = &mut parts;
                earlier_h.copy_from_slice(h);
                let gates = self.mlp.forward_chunk(sequences.rows(&chunk, time), layers);
                self.kernel.forward(&self.state_map, Rows::matrix(h, stride), &mut from_state);
                self.kernel.0.dispatch(Step {
                    cell: self.cell,
                    blocks: stride / BLOCK_WIDTH,
                    gates: blocks_mut(gates),
                    from_state: blocks(&from_state),
                    h: blocks_mut(h),
                    c: blocks_mut(c),
                    saved: blocks_mut(saved),
                });
                for (row, step) in sequences.steps(&(0..rows), time).enumerate() {
                    for (values, part) in states[step * state_size..][..state_size].chunks_mut(size).zip(&parts) {
                        values.copy_from_slice(&part[row * stride..][..size]);
                    }
                }
            }
        });
    }

    /// Computes the gradient of the parameters from that of each step's `h`, which is `[steps, size]`.
    ///
    /// `tape` must come from a call of [`forward`](Self::forward) with the same sequences and weights.
    pub fn backward(&mut self, sequences: Sequences<'_>, tape: &[f32], output_gradient: &[f32]) {
        let (chunks, mut parts): (Vec<_>, _) = (sequences.chunks().collect(), std::mem::take(&mut self.parts));
        let part_chunks = chunks.chunks(chunks.len().div_ceil(MAX_PARTS));
        parts.resize_with(part_chunks.len(), || (self.mlp.new_gradient(), self.state_map.clone()));
        parallel::for_each(parts.iter_mut().zip(part_chunks), |(part, chunks)| {
            self.backward_part(part, sequences, chunks, tape, output_gradient);
        });
        let ((of_mlp, of_state_map), others) = parts.split_first_mut().expect("a batch is not empty");
        for other in others {
            of_mlp.add(&other.0);
            of_state_map.add(&other.1);
        }
        self.parts = parts;
    }

    fn backward_part(
        &self,
        (of_mlp, of_state_map): &mut (PartGradient, Layer),
        sequences: Sequences<'_>,
        chunks: &[Range<usize>],
        tape: &[f32],
        output_gradient: &[f32],
    ) {
        let (size, stride, gate_stride, tape_width) =
            (self.size, self.stride, self.state_map.stride(), self.tape_width());
        of_mlp.zero();
        of_state_map.zero();
        for chunk in chunks {
            let (rows, sequence_width) = (chunk.len(), sequences.length() * tape_width);
            let entries = &tape[chunk.start * sequence_width..chunk.end * sequence_width];
            let (mut by_state_map, mut through_map) = (vec![0.; rows * gate_stride], vec![0.; rows * stride]);
            let mut by_parts = [0, 1].map(|_| vec![0.; rows * stride]);
            for (time, entry) in entries.chunks(rows * tape_width).enumerate().rev() {
                let (earlier_h, rest) = entry.split_at(rows * stride);
                let (saved, layers) = rest.split_at(rows * stride);
                let [by_h, by_c] = &mut by_parts;
                for (row, step) in by_h.chunks_mut(stride).zip(sequences.steps(chunk, time)) {
                    add(row, &output_gradient[step * size..][..size]);
                }
                self.kernel.0.dispatch(StepGradient {
                    cell: self.cell,
                    blocks: stride / BLOCK_WIDTH,
                    gates: blocks(&layers[layers.len() - rows * gate_stride..]),
                    saved: blocks(saved),
                    earlier_h: blocks(earlier_h),
                    by_h: blocks_mut(by_h),
                    by_c: blocks_mut(by_c),
                    by_input_map: blocks_mut(of_mlp.of_outputs(rows)),
                    by_state_map: blocks_mut(&mut by_state_map),
                });
                self.mlp.backward_chunk(of_mlp, sequences.rows(chunk, time), layers);
                self.kernel.backward(of_state_map, Rows::matrix(earlier_h, stride), &[], &mut by_state_map);
                if time > 0 {
                    self.kernel.forward(&self.transposed, Rows::matrix(&by_state_map, gate_stride), &mut through_map);
                    add(by_h, &through_map);
                    self.reset(&mut by_parts, sequences, chunk, time);
                }
            }
        }
    }

    /// Zeroes the rows of the state, or of its gradient, whose step at `time` begins an episode.
    fn reset(&self, parts: &mut [Vec<f32>; 2], sequences: Sequences<'_>, chunk: &Range<usize>, time: usize) {
        for (row, step) in sequences.steps(chunk, time).enumerate() {
            if sequences.keep[step] == 0. {
                parts.iter_mut().for_each(|part| part[row * self.stride..][..self.stride].fill(0.));
            }
        }
    }
}

fn add(sums: &mut [f32], values: &[f32]) {
    sums.iter_mut().zip(values).for_each(|(sum, value)| *sum += value);
}
