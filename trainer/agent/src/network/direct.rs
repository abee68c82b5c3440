//! Plain convolutions on one core of a CPU run without libtorch, which goes through memory once for each layer.
//! Autograd takes the loss back as far as their features.

use std::ops::Range;

use rljob_kernels::mlp::{Activation, Convolutions, Window};
use rljob_torch::{host_slice, host_slice_mut};
use tch::{Device, Kind, Tensor};

use super::{Mode, layers::Convolution};
use crate::{
    error::Result,
    observations::Image,
    parameters::{Layout, Parameters},
};

#[derive(Debug)]
pub struct Direct {
    convolutions: Convolutions,
    /// Of each convolution's weight and bias, among the parameters.
    places: Vec<[Range<usize>; 2]>,
    /// The images, the tape and the features of the last pass in training mode.
    record: Option<[Tensor; 3]>,
}

impl Direct {
    pub fn new(layout: &Layout, image: Image, layers: &[Convolution], activation: Activation) -> Self {
        let window = |Convolution { filter, .. }: &Convolution| Window {
            size: filter.kernel,
            stride: filter.stride,
            outputs: filter.outputs,
        };
        let windows: Vec<_> = layers.iter().map(window).collect();
        Self {
            convolutions: Convolutions::new([image.height, image.width, image.depth()], &windows, activation),
            places: layers.iter().map(|layer| [layer.weight, layer.bias].map(|slot| layout.range(slot))).collect(),
            record: None,
        }
    }

    /// From `[n, depth, height, width]` to `[n, features]`.
    pub fn forward(&mut self, parameters: &Parameters, images: &Tensor, mode: Mode) -> Result<Tensor> {
        let (flat, trains) = (host_slice::<f32>(&parameters.flat), mode == Mode::Training);
        for (stage, [weight, bias]) in self.places.iter().cloned().enumerate() {
            self.convolutions.load(stage, &flat[weight], &flat[bias], trains);
        }
        let (images, [size, taped, width]) =
            (images.f_permute([0, 2, 3, 1])?.f_contiguous()?, self.convolutions.sizes());
        let (count, empty) = (images.numel() / size, |rows: usize, width: usize| {
            Tensor::f_empty([rows as i64, width as i64], (Kind::Float, Device::Cpu))
        });
        let (mut tape, mut features) = (empty(if trains { count } else { 1 }, taped)?, empty(count, width)?);
        let (tapes, rows) = (host_slice_mut::<f32>(&mut tape), host_slice_mut(&mut features).chunks_mut(width));
        for (row, (image, features)) in host_slice(&images).chunks(size).zip(rows).enumerate() {
            self.convolutions.forward(image, &mut tapes[row * usize::from(trains) * taped..][..taped], features);
        }
        if trains {
            features = features.f_set_requires_grad(true)?;
            self.record = Some([images, tape, features.shallow_clone()]);
        }
        Ok(features)
    }

    /// What autograd must differentiate by, if there has been a pass in training mode.
    pub fn leaf(&self) -> Option<Tensor> {
        self.record.as_ref().map(|[.., features]| features.shallow_clone())
    }

    /// Adds to `sums`, which has the layout of the parameters.
    pub fn backward(&mut self, gradient: &[f32], sums: &mut [f32]) {
        let Some(record) = self.record.take() else { return };
        let ([images, tapes, features], [size, taped, width]) =
            (record.each_ref().map(host_slice::<f32>), self.convolutions.sizes());
        let rows = images.chunks(size).zip(tapes.chunks(taped)).zip(features.chunks(width).zip(gradient.chunks(width)));
        rows.for_each(|((image, tape), (features, gradient))| {
            self.convolutions.backward(image, tape, features, gradient)
        });
        for (stage, places) in self.places.iter().cloned().enumerate() {
            let [weight, bias] = sums.get_disjoint_mut(places).expect("a layout's arrays do not overlap");
            self.convolutions.take_gradient(stage, weight, bias);
        }
    }
}
