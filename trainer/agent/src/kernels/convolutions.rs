//! A stack of convolutions without padding, on one core. libtorch would go through memory once for each layer.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rljob_config::settings::Activation;
use rljob_kernels::mlp::{Convolutions, Window};
use rljob_torch::{host_slice, host_slice_mut};
use tch::{Device, Kind, Tensor};

use super::mlp::{LayerSlots, kernel_activation};
use crate::{error::Result, parameters::ParameterGroup, tape::TapeEntry};

#[derive(Debug)]
struct State {
    convolutions: Convolutions,
    layers: Vec<LayerSlots>,
    /// The address of the parameters that were last loaded. A target network may run between a pass and its backward pass.
    loaded_from: usize,
}

impl State {
    fn load(&mut self, flat: &Tensor, for_training: bool) {
        // SAFETY: the slice lives only for this copy, during which nothing else runs.
        let values = unsafe { host_slice::<f32>(flat) };
        for (index, [weight, bias]) in self.layers.iter().enumerate() {
            self.convolutions.load(index, &values[weight.range()], &values[bias.range()], for_training);
        }
        self.loaded_from = values.as_ptr().addr();
    }
}

#[derive(Clone, Debug)]
pub struct ConvolutionKernel(Arc<Mutex<State>>);

impl ConvolutionKernel {
    /// `image` is the input's height, width and depth.
    pub fn new(image: [usize; 3], layers: &[(Window, LayerSlots)], activation: Activation) -> Self {
        let (windows, layers): (Vec<_>, _) = layers.iter().copied().unzip();
        let convolutions = Convolutions::new(image, &windows, kernel_activation(activation));
        Self(Arc::new(Mutex::new(State { convolutions, layers, loaded_from: 0 })))
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Maps `[n, depth, height, width]` to `[n, features]`. With `is_training`, the pass goes on the group's tape.
    pub fn forward(&self, parameters: &ParameterGroup, images: &Tensor, is_training: bool) -> Result<Tensor> {
        let mut state = self.lock();
        state.load(&parameters.flat, is_training);
        let images = images.f_permute([0, 2, 3, 1])?.f_contiguous()?;
        let [image_size, activation_size, feature_size] = state.convolutions.sizes();
        let count = images.numel() / image_size;
        let empty =
            |rows: usize, width: usize| Tensor::f_empty([rows as i64, width as i64], (Kind::Float, Device::Cpu));
        // Without a backward pass, all images share one row of activations.
        let mut activations = empty(if is_training { count } else { 1 }, activation_size)?;
        let mut features = empty(count, feature_size)?;
        // SAFETY: the two outputs are new, so they share no memory, and no other operation runs while the slices live.
        let (inputs, hidden, outputs) =
            unsafe { (host_slice(&images), host_slice_mut::<f32>(&mut activations), host_slice_mut(&mut features)) };
        for (row, (image, output)) in inputs.chunks(image_size).zip(outputs.chunks_mut(feature_size)).enumerate() {
            let start = if is_training { row * activation_size } else { 0 };
            state.convolutions.forward(image, &mut hidden[start..][..activation_size], output);
        }
        if is_training {
            features = features.f_set_requires_grad(true)?;
            let (kernel, flat) = (self.clone(), parameters.flat.shallow_clone());
            let saved = [images, activations, features.shallow_clone()];
            let backward =
                Box::new(move |gradient: &[f32], sums: &mut [f32]| kernel.backward(&flat, &saved, gradient, sums));
            parameters.tape.borrow_mut().push(TapeEntry { output: features.shallow_clone(), backward });
        }
        Ok(features)
    }

    /// `saved` holds the images, the activations and the features of a forward pass with the parameters `flat`.
    fn backward(&self, flat: &Tensor, saved: &[Tensor; 3], feature_gradient: &[f32], sums: &mut [f32]) {
        let mut state = self.lock();
        if state.loaded_from != flat.data_ptr().addr() {
            state.load(flat, true);
        }
        let State { convolutions, layers, .. } = &mut *state;
        // SAFETY: the slices are only read, and no tensor operation runs while they live.
        let [images, activations, features] = saved.each_ref().map(|tensor| unsafe { host_slice::<f32>(tensor) });
        let [image_size, activation_size, feature_size] = convolutions.sizes();
        let inputs = images.chunks(image_size).zip(activations.chunks(activation_size));
        let outputs = features.chunks(feature_size).zip(feature_gradient.chunks(feature_size));
        for ((image, activations), (features, gradient)) in inputs.zip(outputs) {
            convolutions.backward(image, activations, features, gradient);
        }
        for (index, slots) in layers.iter().enumerate() {
            let [weight, bias] =
                sums.get_disjoint_mut(slots.map(|slot| slot.range())).expect("parameters do not overlap");
            convolutions.take_gradient(index, weight, bias);
        }
    }
}
