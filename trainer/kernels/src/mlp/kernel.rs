//! The forward and backward passes of one dense layer, for any instruction set that pulp supports.
//!
//! Each SIMD lane holds a different output, and every sum is accumulated in order. Results therefore do not depend on
//! the width of the vectors. They differ only on a processor without FMA, which rounds each product before adding it.
//!
//! pulp enables target features only for code that is inlined into `with_simd`. Every function that takes a `Simd` must
//! therefore be `#[inline(always)]`, and must not use it inside a closure.

use std::ops::Range;

use pulp::{Arch, Simd, WithSimd};

use super::{
    layer::{AlignedBlock, BLOCK_WIDTH, Block, Layer},
    rows::Rows,
};

/// The passes of a layer on one instruction set. Rows of outputs, and of their gradient, are [`Layer::stride`] apart.
#[derive(Clone, Copy, Debug)]
pub struct Kernel(Arch);

impl Kernel {
    /// The kernel that uses no processor-specific instructions.
    #[cfg(test)]
    pub const PORTABLE: Self = Self(Arch::Scalar);

    /// Returns the fastest kernel for this processor: AVX2 with FMA, NEON, or portable code.
    pub fn detect() -> Self {
        Self(Arch::new())
    }

    /// Writes a row of `outputs` for each row of `inputs`.
    pub fn forward(self, layer: &Layer, inputs: Rows<'_>, outputs: &mut [f32]) {
        self.0.dispatch(Forward { layer, inputs, outputs });
    }

    /// Backpropagates `gradient` in place through the activation that produced `outputs`, and then adds the gradient of
    /// the layer's parameters to `parameter_gradient`.
    pub fn backward(self, parameter_gradient: &mut Layer, inputs: Rows<'_>, outputs: &[f32], gradient: &mut [f32]) {
        self.0.dispatch(Backward { parameter_gradient, inputs, outputs, gradient });
    }
}

/// A tile is the part of a matrix product that is accumulated in registers, and is one block wide. Six blocks take
/// twelve AVX2 registers, which is enough to hide the latency of FMA.
const LARGE_TILE: usize = 6;
const SMALL_TILE: usize = 4;

/// A division of a range of indices into large tiles, then small tiles, then single indices.
struct Tiling {
    large: Range<usize>,
    small: Range<usize>,
    single: Range<usize>,
}

impl Tiling {
    fn new(count: usize) -> Self {
        let mut remainder = count % LARGE_TILE;
        // Two small tiles are faster than one large tile and two single indices.
        if remainder == 2 && count > LARGE_TILE {
            remainder = 2 * SMALL_TILE;
        }
        let small_start = count - remainder;
        let single_start = count - remainder % SMALL_TILE;
        Self { large: 0..small_start, small: small_start..single_start, single: single_start..count }
    }
}

/// The arguments of [`Kernel::forward`].
struct Forward<'a> {
    layer: &'a Layer,
    inputs: Rows<'a>,
    outputs: &'a mut [f32],
}

impl WithSimd for Forward<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        let Self { layer, inputs, outputs } = self;
        let tiling = Tiling::new(inputs.count());
        for row in tiling.large.step_by(LARGE_TILE) {
            affine_rows::<S, LARGE_TILE>(simd, layer, inputs, row, outputs);
        }
        for row in tiling.small.step_by(SMALL_TILE) {
            affine_rows::<S, SMALL_TILE>(simd, layer, inputs, row, outputs);
        }
        for row in tiling.single {
            affine_rows::<S, 1>(simd, layer, inputs, row, outputs);
        }
        layer.activation.forward(simd, &mut outputs[..inputs.count() * layer.stride()]);
    }
}

/// Computes the layer's affine map for `ROWS` rows, starting at `first_row`.
#[inline(always)]
fn affine_rows<S: Simd, const ROWS: usize>(
    simd: S,
    layer: &Layer,
    inputs: Rows<'_>,
    first_row: usize,
    outputs: &mut [f32],
) {
    let stride = layer.stride();
    let outputs = &mut outputs[first_row * stride..];
    let segment_len = layer.inputs / inputs.segments.count;
    let mut offsets = [0; ROWS];
    for (row, offset) in offsets.iter_mut().enumerate() {
        *offset = inputs.offset(first_row + row);
    }
    for (panel_index, panel) in layer.blocks.chunks_exact(layer.panel_len()).enumerate() {
        let AlignedBlock(bias) = panel[0];
        let mut sums = [bias; ROWS];
        for segment in 0..inputs.segments.count {
            let weights = &panel[1 + segment * segment_len..][..segment_len];
            let mut rows = [inputs.values; ROWS];
            for (row, offset) in rows.iter_mut().zip(offsets) {
                *row = &inputs.values[offset + segment * inputs.segments.stride..][..segment_len];
            }
            // In this form the compiler keeps the sums in registers. With `weights[input]` it spills them.
            for (input, AlignedBlock(weight)) in weights.iter().enumerate() {
                for (sum, row) in sums.iter_mut().zip(rows) {
                    add_scaled(simd, sum, row[input], weight);
                }
            }
        }
        for (row, sum) in sums.iter().enumerate() {
            outputs[row * stride + panel_index * BLOCK_WIDTH..][..BLOCK_WIDTH].copy_from_slice(sum);
        }
    }
}

/// The arguments of [`Kernel::backward`].
struct Backward<'a> {
    parameter_gradient: &'a mut Layer,
    inputs: Rows<'a>,
    outputs: &'a [f32],
    gradient: &'a mut [f32],
}

impl WithSimd for Backward<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        let Self { parameter_gradient, inputs, outputs, gradient } = self;
        parameter_gradient.activation.backward(outputs, gradient);
        let (gradient, _) = gradient.as_chunks::<BLOCK_WIDTH>();
        let panels = parameter_gradient.stride() / BLOCK_WIDTH;
        let panel_len = parameter_gradient.panel_len();
        let segment_len = parameter_gradient.inputs / inputs.segments.count;
        for (panel_index, panel) in parameter_gradient.blocks.chunks_exact_mut(panel_len).enumerate() {
            let mut bias_sum = panel[0].0;
            for row in gradient.chunks_exact(panels) {
                for (sum, value) in bias_sum.iter_mut().zip(&row[panel_index]) {
                    *sum += value;
                }
            }
            panel[0].0 = bias_sum;

            let gradient = &gradient[panel_index..];
            for (segment, sums) in panel[1..].chunks_exact_mut(segment_len).enumerate() {
                let start = segment * inputs.segments.stride;
                let tiling = Tiling::new(segment_len);
                for input in tiling.large.step_by(LARGE_TILE) {
                    add_outer_products::<S, LARGE_TILE>(
                        simd,
                        &mut sums[input..],
                        inputs,
                        start + input,
                        gradient,
                        panels,
                    );
                }
                for input in tiling.small.step_by(SMALL_TILE) {
                    add_outer_products::<S, SMALL_TILE>(
                        simd,
                        &mut sums[input..],
                        inputs,
                        start + input,
                        gradient,
                        panels,
                    );
                }
                for input in tiling.single {
                    add_outer_products::<S, 1>(simd, &mut sums[input..], inputs, start + input, gradient, panels);
                }
            }
        }
    }
}

/// Adds one outer product for each row to the first `INPUTS` blocks of `weight_gradient`.
///
/// The factors are `INPUTS` adjacent values, `offset` from the start of the row, and the row's block of `gradient`. The
/// blocks of consecutive rows are `gradient_stride` apart.
#[inline(always)]
fn add_outer_products<S: Simd, const INPUTS: usize>(
    simd: S,
    weight_gradient: &mut [AlignedBlock],
    inputs: Rows<'_>,
    offset: usize,
    gradient: &[Block],
    gradient_stride: usize,
) {
    let Rows { values, outer, inner, .. } = inputs;
    let mut sums = [[0.; BLOCK_WIDTH]; INPUTS];
    for (sum, block) in sums.iter_mut().zip(&weight_gradient[..INPUTS]) {
        *sum = block.0;
    }
    for y in 0..outer.count {
        for x in 0..inner.count {
            let row = &values[offset + y * outer.stride + x * inner.stride..][..INPUTS];
            let row_gradient = &gradient[(y * inner.count + x) * gradient_stride];
            for (sum, &value) in sums.iter_mut().zip(row) {
                add_scaled(simd, sum, value, row_gradient);
            }
        }
    }
    for (sum, block) in sums.iter().zip(&mut weight_gradient[..INPUTS]) {
        block.0 = *sum;
    }
}

/// Computes `sum += scale * block`, with FMA if the instruction set has it.
#[inline(always)]
fn add_scaled<S: Simd>(simd: S, sum: &mut Block, scale: f32, block: &Block) {
    let scale = simd.splat_f32s(scale);
    let (sums, _) = S::as_mut_simd_f32s(sum);
    let (vectors, _) = S::as_simd_f32s(block);
    for (sum, &vector) in sums.iter_mut().zip(vectors) {
        *sum = simd.mul_add_e_f32s(scale, vector, *sum);
    }
}
