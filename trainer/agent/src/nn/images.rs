//! Encoders of images.

use rljob_config::settings::Activation;
use rljob_kernels::mlp::Window;
use tch::Tensor;

use super::{
    encoder::Encoder,
    layers::{Conv2d, Filter, HIDDEN_GAIN, activate},
    observations::Image,
};
use crate::{
    error::Result,
    kernels::convolutions::ConvolutionKernel,
    parameters::{Layout, ParameterGroup},
};

/// Flattens images in the order height, width, channel, which is their order in memory.
fn flatten(images: &Tensor) -> Result<Tensor> {
    Ok(images.f_permute([0, 2, 3, 1])?.f_flatten(1, -1)?)
}

/// The three convolutions of Mnih et al. (2015).
#[derive(Debug)]
pub struct NatureCnn {
    image: Image,
    layers: Vec<Conv2d>,
    features: usize,
}

impl NatureCnn {
    pub fn new(layout: &mut Layout, name: &str, image: Image) -> Self {
        let (mut layers, mut depth, mut sides) = (Vec::new(), image.depth(), [image.height, image.width]);
        for (outputs, kernel, stride) in [(32, 8, 4), (64, 4, 2), (64, 3, 1)] {
            let filter = Filter { outputs, kernel, stride, padding: 0 };
            layers.push(Conv2d::new(layout, &format!("{name}.{}", layers.len()), depth, filter, HIDDEN_GAIN));
            (depth, sides) = (outputs, sides.map(|side| filter.output_side(side)));
        }
        Self { image, layers, features: depth * sides[0] * sides[1] }
    }
}

impl Encoder for NatureCnn {
    fn kernel(&self, activation: Activation) -> Option<ConvolutionKernel> {
        let describe = |&Conv2d { weight, bias, filter }: &Conv2d| {
            (Window { size: filter.kernel, stride: filter.stride, outputs: filter.outputs }, [weight, bias])
        };
        let layers: Vec<_> = self.layers.iter().map(describe).collect();
        Some(ConvolutionKernel::new([self.image.height, self.image.width, self.image.depth()], &layers, activation))
    }

    fn features(&self) -> usize {
        self.features
    }

    fn forward(&self, parameters: &ParameterGroup, activation: Activation, input: &Tensor) -> Result<Tensor> {
        let layer = |images, layer: &Conv2d| activate(activation, layer.forward(parameters, &images)?);
        flatten(&self.layers.iter().try_fold(input.shallow_clone(), layer)?)
    }
}

/// A residual branch starts small, so that six of them in a row do not blow up the features.
const BRANCH_GAIN: f64 = 0.25;

/// A convolution, a pooling that halves each side, and two residual blocks.
#[derive(Debug)]
struct Stage {
    entry: Conv2d,
    blocks: [[Conv2d; 2]; 2],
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
            let entry = Conv2d::new(layout, &format!("{name}.{stage}.entry"), depth, filter, 1.);
            let blocks = [0, 1].map(|block| {
                [(0, HIDDEN_GAIN), (1, BRANCH_GAIN)].map(|(layer, gain)| {
                    Conv2d::new(layout, &format!("{name}.{stage}.{block}.{layer}"), outputs, filter, gain)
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

    fn forward(&self, parameters: &ParameterGroup, activation: Activation, input: &Tensor) -> Result<Tensor> {
        let mut images = input.shallow_clone();
        for Stage { entry, blocks } in &self.stages {
            images = entry.forward(parameters, &images)?.f_max_pool2d([3, 3], [2, 2], [1, 1], [1, 1], false)?;
            for [first, second] in blocks {
                // This activation is not in place, since the skip connection still needs `images`.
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
