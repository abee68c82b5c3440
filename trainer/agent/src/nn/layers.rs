//! The layers that have parameters.

use rljob_config::settings::Activation;
use tch::Tensor;

use crate::{
    error::Result,
    parameters::{Init, Layout, ParameterGroup, Slot},
};

/// The gain of a layer that an activation follows.
pub const HIDDEN_GAIN: f64 = std::f64::consts::SQRT_2;

/// Applies the activation in place.
pub fn activate(activation: Activation, mut values: Tensor) -> Result<Tensor> {
    Ok(match activation {
        Activation::Tanh => values.f_tanh_()?,
        Activation::Relu => values.f_relu_()?,
    })
}

#[derive(Clone, Copy, Debug)]
pub struct Linear {
    /// `[outputs, inputs]`.
    pub weight: Slot,
    pub bias: Slot,
    pub outputs: usize,
}

impl Linear {
    pub fn new(layout: &mut Layout, name: &str, inputs: usize, outputs: usize, gain: f64) -> Self {
        let weight = layout.add(format!("{name}.weight"), &[outputs, inputs], Init::Orthogonal(gain));
        Self { weight, bias: layout.add(format!("{name}.bias"), &[outputs], Init::Zeros), outputs }
    }

    /// Maps `[n, inputs]` to `[n, outputs]`.
    pub fn forward(&self, parameters: &ParameterGroup, inputs: &Tensor) -> Result<Tensor> {
        Ok(inputs.f_linear(&parameters[self.weight], Some(&parameters[self.bias]))?)
    }

    /// Applies several output layers to `[n, features]` in one product, and returns `[outputs, n]`.
    pub fn forward_heads(heads: &[Self], parameters: &ParameterGroup, features: &Tensor) -> Result<Tensor> {
        let joined = |slot: fn(&Self) -> Slot| {
            Tensor::f_cat(&heads.iter().map(|head| &parameters[slot(head)]).collect::<Vec<_>>(), 0)
        };
        Ok(joined(|head| head.bias)?.f_unsqueeze(1)?.f_addmm(&joined(|head| head.weight)?, &features.f_tr()?)?)
    }

    pub(crate) fn slots(&self) -> [Slot; 2] {
        [self.weight, self.bias]
    }
}

/// The shape of a square convolution.
#[derive(Clone, Copy, Debug)]
pub struct Filter {
    pub outputs: usize,
    pub kernel: usize,
    pub stride: usize,
    pub padding: usize,
}

impl Filter {
    /// Returns the length of the output's side for an input's side.
    pub fn output_side(self, side: usize) -> usize {
        (side + 2 * self.padding - self.kernel) / self.stride + 1
    }
}

#[derive(Debug)]
pub struct Conv2d {
    pub weight: Slot,
    pub bias: Slot,
    pub filter: Filter,
}

impl Conv2d {
    pub fn new(layout: &mut Layout, name: &str, inputs: usize, filter: Filter, gain: f64) -> Self {
        let shape = [filter.outputs, inputs, filter.kernel, filter.kernel];
        let weight = layout.add(format!("{name}.weight"), &shape, Init::Orthogonal(gain));
        Self { weight, bias: layout.add(format!("{name}.bias"), &[filter.outputs], Init::Zeros), filter }
    }

    pub fn forward(&self, parameters: &ParameterGroup, images: &Tensor) -> Result<Tensor> {
        let (stride, padding) = ([self.filter.stride as i64; 2], [self.filter.padding as i64; 2]);
        Ok(images.f_conv2d(&parameters[self.weight], Some(&parameters[self.bias]), stride, padding, [1, 1], 1)?)
    }
}
