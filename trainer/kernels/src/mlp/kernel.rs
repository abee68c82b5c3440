//! One dense layer and its gradient, written once over any [`Lanes`].

use std::ops::Range;

use super::{
    Activation,
    lanes::{LANES, Lanes, Portable},
};

/// A tile of this many rows and vectors keeps twelve sums in registers, enough to hide the latency of FMA. What is
/// left over goes in tiles of four rows, and then singly.
const TILE_ROWS: usize = 6;
const TILE_VECTORS: usize = 2;
const TILE_WIDTH: usize = TILE_VECTORS * LANES;

type Strip = [[f32; LANES]; TILE_VECTORS];

/// A strip that fills one line of the cache, and so is never loaded from two.
#[derive(Clone, Copy, Debug, Default)]
#[repr(align(64))]
struct Line(Strip);

/// Where the tiles of six, of four and of one begin.
fn tiers(count: usize) -> [Range<usize>; 3] {
    // Two tiles of four are faster than one of six and two of one.
    let spared = if count % TILE_ROWS == 2 && count > TILE_ROWS { 8 } else { count % TILE_ROWS };
    let (sixes, fours) = (count - spared, count - spared % 4);
    [0..sixes, sixes..fours, fours..count]
}

/// A layer's rows of inputs, where they lie. They may be the overlapping patches of an image.
#[derive(Clone, Copy, Debug)]
pub struct Rows<'a> {
    pub values: &'a [f32],
    /// They form a grid. For each of its axes, slowest first: how many there are, and how far apart they start.
    pub grid: [(usize, usize); 2],
    /// A row comes in so many equal lines, which start so far apart.
    pub lines: (usize, usize),
}

impl<'a> Rows<'a> {
    /// One after another, `stride` apart.
    pub fn plain(values: &'a [f32], stride: usize) -> Self {
        Self { values, grid: [(1, 0), (values.len() / stride, stride)], lines: (1, 0) }
    }

    pub fn count(&self) -> usize {
        self.grid[0].0 * self.grid[1].0
    }

    #[inline(always)]
    pub fn start(&self, row: usize) -> usize {
        let [(_, pitch), (columns, step)] = self.grid;
        if row < columns { row * step } else { row / columns * pitch + row % columns * step }
    }
}

/// The two passes over a layer, for one kind of processor. Outputs and their gradients are rows that are
/// [`Layer::stride`] apart.
#[derive(Clone, Copy, Debug)]
pub struct Kernel {
    pub apply: fn(layer: &Layer, inputs: Rows<'_>, outputs: &mut [f32]),
    /// Takes `deltas` back through the activation that gave `outputs`, and adds the parameters' gradient to `sums`.
    pub differentiate: fn(sums: &mut Layer, inputs: Rows<'_>, outputs: &[f32], deltas: &mut [f32]),
}

pub const PORTABLE: Kernel = Kernel { apply: dense::<Portable>, differentiate: differentiate::<Portable> };

#[derive(Clone, Debug)]
pub struct Layer {
    pub inputs: usize,
    pub outputs: usize,
    activation: Activation,
    /// For each tile's worth of outputs: the biases, then each input's weights. The last is padded with zeros.
    panels: Vec<Line>,
}

impl Layer {
    pub fn new(inputs: usize, outputs: usize, activation: Activation) -> Self {
        Self { inputs, outputs, activation, panels: vec![Line::default(); outputs.div_ceil(TILE_WIDTH) * (inputs + 1)] }
    }

    pub fn stride(&self) -> usize {
        self.outputs.next_multiple_of(TILE_WIDTH)
    }

    /// Calls `visit` with each parameter of some outputs from `first` on, and its twin among `rows`: for each output, a bias
    /// and its weights.
    pub fn zip<W: Iterator>(
        &mut self,
        first: usize,
        rows: impl Iterator<Item = (W::Item, W)>,
        mut visit: impl FnMut(&mut f32, W::Item),
    ) {
        for (output, (bias, weights)) in (first..self.outputs).zip(rows) {
            let (panel, lane) = (&mut self.panels[output / TILE_WIDTH * (self.inputs + 1)..], output % TILE_WIDTH);
            visit(&mut panel[0].0.as_flattened_mut()[lane], bias);
            panel[1..=self.inputs]
                .iter_mut()
                .zip(weights)
                .for_each(|(strip, it)| visit(&mut strip.0.as_flattened_mut()[lane], it));
        }
    }

    /// Sets the outputs from `first` on. `weight` is `[outputs, inputs]`.
    pub fn load(&mut self, first: usize, weight: &[f32], bias: &[f32]) {
        assert!(weight.len() == bias.len() * self.inputs && first + bias.len() <= self.outputs, "the layer's sizes");
        let rows = bias.iter().zip(weight.chunks(self.inputs).map(<[f32]>::iter));
        self.zip(first, rows, |own, given| *own = *given);
    }

    /// The same for a layer that runs the other way, so that `first` counts its inputs. It has no biases.
    pub fn load_transposed(&mut self, first: usize, weight: &[f32]) {
        for (input, row) in (first..).zip(weight.chunks(self.outputs)) {
            for (panel, values) in self.panels.chunks_exact_mut(self.inputs + 1).zip(row.chunks(TILE_WIDTH)) {
                panel[1 + input].0.as_flattened_mut()[..values.len()].copy_from_slice(values);
            }
        }
    }

    pub fn clear(&mut self) {
        self.panels.fill(Line::default());
    }
}

pub fn fastest() -> Kernel {
    #[cfg(target_arch = "x86_64")]
    if let Some(kernel) = super::lanes::avx2::kernel() {
        return kernel;
    }
    PORTABLE
}

// No closures from here on: they would be compiled without the caller's target features.
#[inline(always)]
pub fn dense<V: Lanes>(layer: &Layer, inputs: Rows<'_>, outputs: &mut [f32]) {
    let rows = inputs.count();
    let [sixes, fours, ones] = tiers(rows);
    for row in sixes.step_by(TILE_ROWS) {
        tile::<V, TILE_ROWS>(layer, inputs, row, &mut outputs[row * layer.stride()..]);
    }
    for row in fours.step_by(4) {
        tile::<V, 4>(layer, inputs, row, &mut outputs[row * layer.stride()..]);
    }
    for row in ones {
        tile::<V, 1>(layer, inputs, row, &mut outputs[row * layer.stride()..]);
    }
    let vectors = outputs[..rows * layer.stride()].as_chunks_mut::<LANES>().0;
    for vector in vectors {
        *vector = match layer.activation {
            Activation::Identity => return,
            Activation::Tanh => tanh(V::load(vector)).store(),
            Activation::Relu => V::load(vector).clamp(0., f32::INFINITY).store(),
        };
    }
}

#[inline(always)]
fn tile<V: Lanes, const ROWS: usize>(layer: &Layer, inputs: Rows<'_>, first: usize, outputs: &mut [f32]) {
    let (mut starts, length) = ([0; ROWS], layer.inputs / inputs.lines.0);
    for (index, start) in starts.iter_mut().enumerate() {
        *start = inputs.start(first + index);
    }
    for (index, panel) in layer.panels.chunks_exact(layer.inputs + 1).enumerate() {
        let mut sums = [[V::load(&panel[0].0[0]), V::load(&panel[0].0[1])]; ROWS];
        for line in 0..inputs.lines.0 {
            let (mut rows, strips) = ([inputs.values; ROWS], &panel[1 + line * length..][..length]);
            for (row, start) in rows.iter_mut().zip(starts) {
                *row = &inputs.values[start + line * inputs.lines.1..][..length];
            }
            // In this form the compiler keeps the sums in registers. With `strips[input]` it spills them.
            for (input, Line(strip)) in strips.iter().enumerate() {
                let weights = [V::load(&strip[0]), V::load(&strip[1])];
                for (sum, row) in sums.iter_mut().zip(rows) {
                    let value = V::splat(row[input]);
                    *sum = [value.mul_add(weights[0], sum[0]), value.mul_add(weights[1], sum[1])];
                }
            }
        }
        for (row, sum) in sums.iter().enumerate() {
            let place = &mut outputs[row * layer.stride() + index * TILE_WIDTH..][..TILE_WIDTH];
            place.copy_from_slice([sum[0].store(), sum[1].store()].as_flattened());
        }
    }
}

#[inline(always)]
pub fn differentiate<V: Lanes>(sums: &mut Layer, inputs: Rows<'_>, outputs: &[f32], deltas: &mut [f32]) {
    match sums.activation {
        Activation::Identity => {}
        Activation::Tanh => {
            for (delta, output) in deltas.iter_mut().zip(outputs) {
                *delta *= 1. - output * output;
            }
        }
        Activation::Relu => {
            for (delta, &output) in deltas.iter_mut().zip(outputs) {
                *delta = if output <= 0. { 0. } else { *delta };
            }
        }
    }
    let (count, strips) = (sums.inputs, sums.stride() / TILE_WIDTH);
    let deltas: &[Strip] = bytemuck::cast_slice(deltas);
    for (index, panel) in sums.panels.chunks_exact_mut(count + 1).enumerate() {
        let (bias, weights) = panel.split_at_mut(1);
        let mut bias_sum = bias[0].0;
        for row in deltas.chunks_exact(strips) {
            for (sum, delta) in bias_sum.as_flattened_mut().iter_mut().zip(row[index].as_flattened()) {
                *sum += delta;
            }
        }
        bias[0].0 = bias_sum;
        let length = count / inputs.lines.0;
        for (line, weights) in weights.chunks_exact_mut(length).enumerate() {
            let ([sixes, fours, ones], start) = (tiers(length), line * inputs.lines.1);
            for input in sixes.step_by(TILE_ROWS) {
                outer::<V, TILE_ROWS>(&mut weights[input..], inputs, start + input, &deltas[index..], strips);
            }
            for input in fours.step_by(4) {
                outer::<V, 4>(&mut weights[input..], inputs, start + input, &deltas[index..], strips);
            }
            for input in ones {
                outer::<V, 1>(&mut weights[input..], inputs, start + input, &deltas[index..], strips);
            }
        }
    }
}

/// Adds, for each row, the products of `INPUTS` of its values from `first` on with its first strip of deltas.
#[inline(always)]
fn outer<V: Lanes, const INPUTS: usize>(
    weights: &mut [Line],
    inputs: Rows<'_>,
    first: usize,
    deltas: &[Strip],
    strips: usize,
) {
    let (mut sums, [(bands, pitch), (columns, step)]) = ([[V::splat(0.); TILE_VECTORS]; INPUTS], inputs.grid);
    for (sum, Line(strip)) in sums.iter_mut().zip(&weights[..INPUTS]) {
        *sum = [V::load(&strip[0]), V::load(&strip[1])];
    }
    for band in 0..bands {
        for column in 0..columns {
            let values = &inputs.values[first + band * pitch + column * step..][..INPUTS];
            let strip = &deltas[(band * columns + column) * strips];
            let delta = [V::load(&strip[0]), V::load(&strip[1])];
            for (sum, &value) in sums.iter_mut().zip(values) {
                let value = V::splat(value);
                *sum = [value.mul_add(delta[0], sum[0]), value.mul_add(delta[1], sum[1])];
            }
        }
    }
    for (sum, Line(strip)) in sums.iter().zip(&mut weights[..INPUTS]) {
        *strip = [sum[0].store(), sum[1].store()];
    }
}

/// Lambert's continued fraction for tanh, cut after 14 terms and multiplied out: `x P(x²) / Q(x²)`.
const FRACTION: ([f32; 7], [f32; 8]) = {
    // Numerator and denominator both follow `next = (2k - 1) last + x² before`.
    let mut before = [[0f64; 8], [1., 0., 0., 0., 0., 0., 0., 0.]];
    let mut last = [before[1]; 2];
    let mut term = 2;
    while term <= 14 {
        let mut next = [[0.; 8]; 2];
        let mut index = 0;
        while index < 16 {
            let (side, power) = (index / 8, index % 8);
            let shifted = if power == 0 { 0. } else { before[side][power - 1] };
            next[side][power] = (2 * term - 1) as f64 * last[side][power] + shifted;
            index += 1;
        }
        (before, last, term) = (last, next, term + 1);
    }
    let (mut p, mut q, mut power) = ([0.; 7], [0.; 8], 0);
    while power < 8 {
        if power < 7 {
            p[power] = (last[0][power] / last[1][0]) as f32;
        }
        q[power] = (last[1][power] / last[1][0]) as f32;
        power += 1;
    }
    (p, q)
};

/// Beyond 8.5, tanh is within a rounding error of 1.
#[inline(always)]
fn tanh<V: Lanes>(x: V) -> V {
    let x = x.clamp(-8.5, 8.5);
    let square = x.mul(x);
    x.mul(polynomial(&FRACTION.0, square)).div(polynomial(&FRACTION.1, square))
}

#[inline(always)]
fn polynomial<V: Lanes, const N: usize>(coefficients: &[f32; N], x: V) -> V {
    let mut sum = V::splat(coefficients[N - 1]);
    for &coefficient in coefficients[..N - 1].iter().rev() {
        sum = sum.mul_add(x, V::splat(coefficient));
    }
    sum
}
