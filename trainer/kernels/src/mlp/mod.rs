//! Small dense networks and plain convolutions, without libtorch's cost for each operation.

mod backward;
mod convolutions;
mod kernel;
mod lanes;

pub use backward::Trainable;
pub use convolutions::{Convolutions, Window};
use kernel::{Layer, Rows};

/// What follows a layer's affine map.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activation {
    Identity,
    Tanh,
    Relu,
}

/// Rows go through all layers this many at a time, so that activations stay in the first-level cache.
const CHUNK_ROWS: usize = 48;

/// Dense layers in a row. A row's outputs do not depend on the other rows of its batch, to the last bit.
#[derive(Debug)]
pub struct Mlp {
    layers: Vec<Layer>,
    activations: [Vec<f32>; 2],
    kernel: kernel::Kernel,
}

impl Mlp {
    /// `layers` gives each one's width and activation. Weights start at zero.
    pub fn new(inputs: usize, layers: &[(usize, Activation)]) -> Self {
        assert!(!layers.is_empty(), "a network needs a layer");
        let widths = std::iter::once(inputs).chain(layers.iter().map(|layer| layer.0));
        let layers: Vec<_> = widths
            .zip(layers)
            .map(|(inputs, &(outputs, activation))| Layer::new(inputs, outputs, activation))
            .collect();
        let widest = layers.iter().map(Layer::stride).max().unwrap_or(0);
        let buffer = vec![0.; CHUNK_ROWS * widest];
        Self { layers, activations: [buffer.clone(), buffer], kernel: kernel::fastest() }
    }

    /// Uses no processor-specific instructions.
    #[cfg(test)]
    fn portable(self) -> Self {
        Self { kernel: kernel::PORTABLE, ..self }
    }

    /// `weight` is `[outputs, inputs]`, as in PyTorch.
    pub fn load(&mut self, layer: usize, weight: &[f32], bias: &[f32]) {
        self.layers[layer].load(0, weight, bias);
    }

    /// Appends a row of outputs for each row of `inputs`.
    pub fn forward(&mut self, inputs: &[f32], outputs: &mut Vec<f32>) {
        let (first, last) = (&self.layers[0], &self.layers[self.layers.len() - 1]);
        assert_eq!(inputs.len() % first.inputs, 0, "whole rows of inputs");
        let [current, next] = &mut self.activations;
        for chunk in inputs.chunks(CHUNK_ROWS * first.inputs) {
            let rows = chunk.len() / first.inputs;
            (self.kernel.apply)(first, Rows::plain(chunk, first.inputs), current);
            for pair in self.layers.windows(2) {
                (self.kernel.apply)(&pair[1], Rows::plain(&current[..rows * pair[0].stride()], pair[0].stride()), next);
                std::mem::swap(current, next);
            }
            for row in current.chunks(last.stride()).take(rows) {
                outputs.extend_from_slice(&row[..last.outputs]);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use rljob_core::seed::Key;

    #[test]
    fn both_kernels_match_the_formula_at_awkward_sizes_and_in_any_batch() {
        let mut rng = Key(3).rng();
        let mut random = |count: usize| (0..count).map(|_| rng.normal() as f32 * 0.4).collect::<Vec<_>>();
        for (inputs, hidden, outputs, rows) in [(1, 1, 1, 1), (4, 64, 2, 67), (7, 23, 9, 5), (33, 40, 17, 34)] {
            let layers = [(hidden, Activation::Tanh), (hidden, Activation::Relu), (outputs, Activation::Identity)];
            for mut mlp in [Mlp::new(inputs, &layers), Mlp::new(inputs, &layers).portable()] {
                let batch = random(rows * inputs);
                let mut expected: Vec<f64> = batch.iter().map(|&x| x.into()).collect();
                for (index, (width, activation)) in layers.into_iter().enumerate() {
                    let fan_in = expected.len() / rows;
                    let (weight, bias) = (random(width * fan_in), random(width));
                    mlp.load(index, &weight, &bias);
                    let unit = |row: &[f64], unit: usize| {
                        let products = row.iter().zip(&weight[unit * fan_in..]).map(|(x, &w)| x * f64::from(w));
                        let sum = products.sum::<f64>() + f64::from(bias[unit]);
                        [sum, sum.tanh(), sum.max(0.)][activation as usize]
                    };
                    expected = expected.chunks(fan_in).flat_map(|row| (0..width).map(|u| unit(row, u))).collect();
                }
                let (mut together, mut singly) = (Vec::new(), Vec::new());
                mlp.forward(&batch, &mut together);
                batch.chunks(inputs).for_each(|row| mlp.forward(row, &mut singly));
                assert_eq!(together, singly);
                assert_eq!(together.len(), expected.len());
                assert!(together.iter().zip(expected).all(|(&got, want)| (f64::from(got) - want).abs() < 2e-5));
            }
        }
    }

    #[test]
    fn tanh_is_accurate_over_its_whole_range() {
        let mut inputs: Vec<_> = (-12_000..12_000).map(|n| n as f32 / 1000.).collect();
        inputs.extend([1e-9, 1e30, -1e30]);
        let layers = [(1, Activation::Tanh)];
        for mut mlp in [Mlp::new(1, &layers), Mlp::new(1, &layers).portable()] {
            let mut outputs = Vec::new();
            mlp.load(0, &[1.], &[0.]);
            mlp.forward(&inputs, &mut outputs);
            for (x, y) in inputs.iter().zip(outputs) {
                assert!((f64::from(y) - f64::from(*x).tanh()).abs() < 4e-7, "tanh({x}) gave {y}");
            }
        }
    }
}
