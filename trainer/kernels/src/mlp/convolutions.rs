//! Convolutions without padding, as dense layers over patches. One image goes through them all while it is in the cache.

use super::{
    Activation,
    kernel::{self, Kernel, Layer, Rows},
};

/// So many patches are taken back to the image at a time, while they are in the first-level cache.
const CHUNK_PATCHES: usize = 6;

/// One square convolution.
#[derive(Clone, Copy, Debug)]
pub struct Window {
    pub size: usize,
    pub stride: usize,
    /// A multiple of 16.
    pub outputs: usize,
}

#[derive(Debug)]
struct Stage {
    window: Window,
    /// The input's height, width and channels.
    shape: [usize; 3],
    layer: Layer,
    reversed: Layer,
    sums: Layer,
}

impl Stage {
    fn sides(&self) -> [usize; 2] {
        [0, 1].map(|axis| (self.shape[axis] - self.window.size) / self.window.stride + 1)
    }

    /// The values that it gives for one image.
    fn size(&self) -> usize {
        self.sides()[0] * self.sides()[1] * self.window.outputs
    }

    fn patches<'a>(&self, values: &'a [f32]) -> Rows<'a> {
        let (Window { size, stride, .. }, [_, width, channels], [rows, columns]) =
            (self.window, self.shape, self.sides());
        Rows {
            values,
            grid: [(rows, stride * width * channels), (columns, stride * channels)],
            lines: (size, width * channels),
        }
    }

    /// From the gradient of its outputs to that of its image.
    fn reverse(&self, kernel: Kernel, deltas: &[f32], scratch: &mut [f32], image: &mut [f32]) {
        let (patches, length) = (self.patches(&[]), self.layer.inputs / self.window.size);
        image.fill(0.);
        for (chunk, deltas) in deltas.chunks(CHUNK_PATCHES * self.window.outputs).enumerate() {
            let deltas = Rows::plain(deltas, self.window.outputs);
            (kernel.apply)(&self.reversed, deltas, scratch);
            for (row, patch) in scratch.chunks_exact(self.reversed.stride()).take(deltas.count()).enumerate() {
                let start = patches.start(chunk * CHUNK_PATCHES + row);
                for (line, values) in patch[..self.layer.inputs].chunks_exact(length).enumerate() {
                    image[start + line * patches.lines.1..]
                        .iter_mut()
                        .zip(values)
                        .for_each(|(sum, value)| *sum += value);
                }
            }
        }
    }

    /// For each of a patch's values, its place among one output's weights, which are `[channels, size, size]`.
    fn order(&self) -> Vec<usize> {
        let (area, channels) = (self.window.size * self.window.size, self.shape[2]);
        (0..area * channels).map(|at| at % channels * area + at / channels).collect()
    }
}

/// Images have their channels last.
#[derive(Debug)]
pub struct Convolutions {
    stages: Vec<Stage>,
    kernel: Kernel,
    scratch: Vec<f32>,
    deltas: [Vec<f32>; 2],
}

impl Convolutions {
    /// Whether they beat libtorch's on one core of this processor. It has kernels for wider vectors, and these have not.
    pub fn are_faster() -> bool {
        #[cfg(target_arch = "x86_64")]
        return super::lanes::avx2::kernel().is_some() && !is_x86_feature_detected!("avx512f");
        #[cfg(not(target_arch = "x86_64"))]
        false
    }

    /// `shape` is an image's height, width and channels.
    pub fn new(mut shape: [usize; 3], windows: &[Window], activation: Activation) -> Self {
        let stage = |&window: &Window| {
            let inputs = window.size * window.size * shape[2];
            let layer = Layer::new(inputs, window.outputs, activation);
            assert_eq!(layer.stride(), window.outputs, "outputs fill whole tiles");
            let reversed = Layer::new(window.outputs, inputs, Activation::Identity);
            let stage = Stage { window, shape, sums: layer.clone(), layer, reversed };
            shape = [stage.sides()[0], stage.sides()[1], window.outputs];
            stage
        };
        let stages: Vec<_> = windows.iter().map(stage).collect();
        let most = |size: fn(&Stage) -> usize| vec![0.; stages.iter().map(size).max().unwrap_or(0)];
        let (scratch, deltas) = (most(|it| CHUNK_PATCHES * it.reversed.stride()), most(Stage::size));
        Self { stages, kernel: kernel::fastest(), scratch, deltas: [deltas.clone(), deltas] }
    }

    /// `weight` is `[outputs, channels, size, size]`, as in PyTorch.
    pub fn load(&mut self, stage: usize, weight: &[f32], bias: &[f32], for_training: bool) {
        let order = self.stages[stage].order();
        let weight: Vec<_> = weight.chunks(order.len()).flat_map(|row| order.iter().map(|&at| row[at])).collect();
        self.stages[stage].layer.load(0, &weight, bias);
        if stage > 0 && for_training {
            self.stages[stage].reversed.load_transposed(0, &weight);
        }
    }

    /// The values of one image, of its tape and of its features.
    pub fn sizes(&self) -> [usize; 3] {
        let (last, earlier) = self.stages.split_last().expect("there is a convolution");
        [self.stages[0].shape.iter().product(), earlier.iter().map(Stage::size).sum(), last.size()]
    }

    /// For one image. The outputs of all but the last convolution stay on `tape`.
    pub fn forward(&mut self, image: &[f32], mut tape: &mut [f32], mut features: &mut [f32]) {
        let mut current = image;
        for stage in &self.stages {
            let outputs = tape.split_off_mut(..stage.size()).unwrap_or_else(|| std::mem::take(&mut features));
            (self.kernel.apply)(&stage.layer, stage.patches(current), outputs);
            current = outputs;
        }
    }

    /// Adds one image's part to the gradient, given that of its features.
    pub fn backward(&mut self, image: &[f32], mut tape: &[f32], features: &[f32], gradient: &[f32]) {
        let ([deltas, earlier], mut outputs) = (&mut self.deltas, features);
        deltas[..gradient.len()].copy_from_slice(gradient);
        for (index, stage) in self.stages.iter_mut().enumerate().rev() {
            let size = stage.shape.iter().product::<usize>();
            let inputs = if index == 0 { image } else { tape.split_off(tape.len() - size..).expect("a whole tape") };
            let (patches, own) = (stage.patches(inputs), &mut deltas[..stage.size()]);
            (self.kernel.differentiate)(&mut stage.sums, patches, outputs, own);
            if index > 0 {
                stage.reverse(self.kernel, own, &mut self.scratch, &mut earlier[..size]);
                std::mem::swap(deltas, earlier);
            }
            outputs = inputs;
        }
    }

    /// Moves a stage's gradient into these sums, which have the layout that [`load`](Self::load) takes.
    pub fn take_gradient(&mut self, stage: usize, weight: &mut [f32], bias: &mut [f32]) {
        let (order, mut own) = (self.stages[stage].order(), vec![0.; weight.len()]);
        let rows = bias.iter_mut().zip(own.chunks_mut(order.len()).map(<[f32]>::iter_mut));
        self.stages[stage].sums.zip(0, rows, |own, total| *total += std::mem::take(own));
        for (totals, own) in weight.chunks_mut(order.len()).zip(own.chunks(order.len())) {
            order.iter().zip(own).for_each(|(&at, own)| totals[at] += own);
        }
    }
}
