//! The parameters of one dense layer, packed in the order in which the kernel reads them.

use super::activation::Activation;

/// The kernel computes this many adjacent outputs together. They fill two AVX2 vectors, or one of AVX-512.
pub const BLOCK_WIDTH: usize = 16;

/// One value for each of [`BLOCK_WIDTH`] adjacent outputs.
pub type Block = [f32; BLOCK_WIDTH];

/// A block that fills exactly one cache line, so that no load spans two lines.
#[derive(Clone, Copy, Debug, Default)]
#[repr(align(64))]
pub struct AlignedBlock(pub Block);

/// A dense layer's parameters, or their gradient.
#[derive(Clone, Debug)]
pub struct Layer {
    pub inputs: usize,
    pub outputs: usize,
    pub activation: Activation,
    /// One panel for every [`BLOCK_WIDTH`] outputs. A panel is a block of biases followed by a block of weights for
    /// each input. The last panel is padded with zeros.
    pub blocks: Vec<AlignedBlock>,
}

impl Layer {
    /// Returns a layer whose parameters are zero.
    pub fn new(inputs: usize, outputs: usize, activation: Activation) -> Self {
        let panels = outputs.div_ceil(BLOCK_WIDTH);
        Self { inputs, outputs, activation, blocks: vec![AlignedBlock::default(); panels * (inputs + 1)] }
    }

    /// Returns the length of a row of outputs, padded to whole blocks.
    pub fn stride(&self) -> usize {
        self.outputs.next_multiple_of(BLOCK_WIDTH)
    }

    /// Returns the number of blocks in a panel.
    pub fn panel_len(&self) -> usize {
        self.inputs + 1
    }

    /// Sets the parameters of `bias.len()` outputs, starting at `first_output`. `weight` is `[outputs, inputs]`.
    pub fn load(&mut self, first_output: usize, weight: &[f32], bias: &[f32]) {
        assert_eq!(weight.len(), bias.len() * self.inputs, "each bias must have one row of weights");
        assert!(first_output + bias.len() <= self.outputs, "the parameters must fit in the layer");
        for (output, (weights, &bias)) in (first_output..).zip(weight.chunks(self.inputs).zip(bias)) {
            let (panel, lane) = (output / BLOCK_WIDTH * self.panel_len(), output % BLOCK_WIDTH);
            self.blocks[panel].0[lane] = bias;
            for (block, &weight) in self.blocks[panel + 1..].iter_mut().zip(weights) {
                block.0[lane] = weight;
            }
        }
    }

    /// Sets the weights of some inputs, starting at `first_input`. `weight` is `[inputs, outputs]`.
    ///
    /// Loading another layer's weights in this way makes this layer its transpose. The biases are not changed.
    pub fn load_transposed(&mut self, first_input: usize, weight: &[f32]) {
        let panel_len = self.panel_len();
        for (input, row) in (first_input..).zip(weight.chunks(self.outputs)) {
            for (panel, values) in self.blocks.chunks_exact_mut(panel_len).zip(row.chunks(BLOCK_WIDTH)) {
                panel[1 + input].0[..values.len()].copy_from_slice(values);
            }
        }
    }

    /// Adds the values of `bias.len()` outputs, starting at `first_output`, to `weight` and `bias`. `weight` is
    /// `[outputs, inputs]`.
    pub fn add_to(&self, first_output: usize, weight: &mut [f32], bias: &mut [f32]) {
        for (output, (weights, bias)) in (first_output..self.outputs).zip(weight.chunks_mut(self.inputs).zip(bias)) {
            let (panel, lane) = (output / BLOCK_WIDTH * self.panel_len(), output % BLOCK_WIDTH);
            *bias += self.blocks[panel].0[lane];
            for (block, weight) in self.blocks[panel + 1..].iter().zip(weights) {
                *weight += block.0[lane];
            }
        }
    }

    /// Adds the values of a layer of the same shape.
    pub fn add(&mut self, other: &Self) {
        for (sums, values) in self.blocks.iter_mut().zip(&other.blocks) {
            sums.0.iter_mut().zip(values.0).for_each(|(sum, value)| *sum += value);
        }
    }

    pub fn zero(&mut self) {
        self.blocks.fill(AlignedBlock::default());
    }
}
