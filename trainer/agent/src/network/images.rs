//! Encoders of images.

use rljob_config::settings::Activation;
use tch::Tensor;

use super::{
    Encoder,
    layers::{Convolution, Filter, HIDDEN_GAIN, activate},
};
use crate::{
    error::Result,
    observations::Image,
    parameters::{Layout, Parameters},
};

/// In the order height, width, channel, which is how the values already lie.
fn flatten(images: &Tensor) -> Result<Tensor> {
    Ok(images.f_permute([0, 2, 3, 1])?.f_flatten(1, -1)?)
}

/// The three convolutions of Mnih et al. (2015).
#[derive(Debug)]
pub struct NatureCnn {
    image: Image,
    layers: Vec<Convolution>,
    features: usize,
}

impl NatureCnn {
    pub fn new(layout: &mut Layout, name: &str, image: Image) -> Self {
        let (mut layers, mut depth, mut sides) = (Vec::new(), image.depth(), [image.height, image.width]);
        for (outputs, kernel, stride) in [(32, 8, 4), (64, 4, 2), (64, 3, 1)] {
            let filter = Filter { outputs, kernel, stride, padding: 0 };
            layers.push(Convolution::new(layout, &format!("{name}.{}", layers.len()), depth, filter, HIDDEN_GAIN));
            (depth, sides) = (outputs, sides.map(|side| filter.side(side)));
        }
        Self { image, layers, features: depth * sides[0] * sides[1] }
    }
}

impl Encoder for NatureCnn {
    fn convolutions(&self) -> Option<(Image, &[Convolution])> {
        Some((self.image, &self.layers))
    }

    fn features(&self) -> usize {
        self.features
    }

    fn forward(&self, parameters: &Parameters, activation: Activation, input: &Tensor) -> Result<Tensor> {
        let layer = |images, layer: &Convolution| activate(activation, layer.forward(parameters, &images)?);
        flatten(&self.layers.iter().try_fold(input.shallow_clone(), layer)?)
    }
}

/// A residual branch starts small, so that six of them in a row do not blow up the features.
const BRANCH_GAIN: f64 = 0.25;

/// A convolution, a pooling that halves each side, and two residual blocks.
#[derive(Debug)]
struct Stage {
    entry: Convolution,
    blocks: [[Convolution; 2]; 2],
}

/// The 15 convolutions of the large network of Espeholt et al. (2018).
#[derive(Debug)]
pub struct Resnet {
    stages: Vec<Stage>,
    features: usize,
}

impl Resnet {
    pub fn new(layout: &mut Layout, name: &str, image: Image) -> Self {
        let (mut stages, mut depth, mut sides) = (Vec::new(), image.depth(), [image.height, image.width]);
        for (stage, outputs) in [16, 32, 32].into_iter().enumerate() {
            let filter = Filter { outputs, kernel: 3, stride: 1, padding: 1 };
            let entry = Convolution::new(layout, &format!("{name}.{stage}.entry"), depth, filter, 1.);
            let blocks = [0, 1].map(|block| {
                [(0, HIDDEN_GAIN), (1, BRANCH_GAIN)].map(|(layer, gain)| {
                    Convolution::new(layout, &format!("{name}.{stage}.{block}.{layer}"), outputs, filter, gain)
                })
            });
            stages.push(Stage { entry, blocks });
            (depth, sides) = (outputs, sides.map(|side| side.div_ceil(2)));
        }
        Self { stages, features: depth * sides[0] * sides[1] }
    }
}

impl Encoder for Resnet {
    fn features(&self) -> usize {
        self.features
    }

    fn forward(&self, parameters: &Parameters, activation: Activation, input: &Tensor) -> Result<Tensor> {
        let mut images = input.shallow_clone();
        for Stage { entry, blocks } in &self.stages {
            images = entry.forward(parameters, &images)?.f_max_pool2d([3, 3], [2, 2], [1, 1], [1, 1], false)?;
            for [first, second] in blocks {
                // Not in place: the skip connection still needs `images`.
                let branch = match activation {
                    Activation::Tanh => images.f_tanh()?,
                    Activation::Relu => images.f_relu()?,
                };
                let branch = activate(activation, first.forward(parameters, &branch)?)?;
                images = second.forward(parameters, &branch)?.f_add_(&images)?;
            }
        }
        flatten(&activate(activation, images)?)
    }
}
