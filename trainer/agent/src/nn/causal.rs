//! The encoder of long time series.
//!
//! It is WaveNet's stack of causal convolutions (van den Oord et al., 2016), with a kernel of 2 and dilations of
//! 1, 2, 4 and so on. Only the newest step's outputs are wanted, so each level computes just the positions that
//! those depend on. That makes it a convolution of stride 2, and the whole stack's cost linear in the window.

use rljob_config::settings::Activation;
use tch::Tensor;

use super::{
    encoder::Encoder,
    layers::{HIDDEN_GAIN, Linear, activate},
    observations::Series,
};
use crate::{
    error::Result,
    parameters::{Layout, ParameterGroup},
};

const CHANNELS: usize = 32;

#[derive(Debug)]
pub struct CausalConv {
    series: Series,
    /// Each level maps a pair of neighbours, older first, to one position of the next level.
    levels: Vec<Linear>,
}

impl CausalConv {
    pub fn new(layout: &mut Layout, name: &str, series: Series) -> Self {
        let level = |level| {
            let inputs = if level == 0 { series.channels } else { CHANNELS };
            Linear::new(layout, &format!("{name}.{level}"), 2 * inputs, CHANNELS, HIDDEN_GAIN)
        };
        Self { series, levels: (0..series.steps.next_power_of_two().ilog2()).map(level).collect() }
    }

    /// Returns each level's outputs as `[n, positions, CHANNELS]`. The last position always belongs to the newest step.
    fn pyramid(&self, parameters: &ParameterGroup, activation: Activation, input: &Tensor) -> Result<Vec<Tensor>> {
        let series = input.f_view([-1, self.series.steps as i64, self.series.channels as i64])?;
        let mut outputs: Vec<Tensor> = Vec::new();
        for level in &self.levels {
            let below = outputs.last().unwrap_or(&series);
            let (_, positions, channels) = below.size3()?;
            let even =
                if positions % 2 == 0 { below.shallow_clone() } else { below.f_constant_pad_nd([0, 0, 1, 0])? };
            let above = activate(activation, level.forward(parameters, &even.f_reshape([-1, 2 * channels])?)?)?;
            outputs.push(above.f_view([-1, (positions + 1) / 2, CHANNELS as i64])?);
        }
        Ok(outputs)
    }
}

impl Encoder for CausalConv {
    fn features(&self) -> usize {
        self.levels.len() * CHANNELS
    }

    /// Returns the newest position of every level, which cover the last 2 steps, the last 4, and so on up to the whole window.
    fn forward(&self, parameters: &ParameterGroup, activation: Activation, input: &Tensor) -> Result<Tensor> {
        let levels = self.pyramid(parameters, activation, input)?;
        let newest = levels.iter().map(|level| level.f_select(1, -1)).collect::<Result<Vec<_>, _>>()?;
        Ok(Tensor::f_cat(&newest, 1)?)
    }
}

#[cfg(test)]
mod tests {
    use rljob_core::seed::Key;
    use tch::{Device, Kind};

    use super::*;
    use crate::backend::Backend;

    #[test]
    fn a_step_reaches_one_position_of_each_level_and_never_an_earlier_one() {
        for (steps, depth) in [(2, 1), (37, 6), (4096, 12), (4097, 13)] {
            let mut layout = Layout::default();
            let encoder = CausalConv::new(&mut layout, "series", Series { steps, channels: 2 });
            assert_eq!(encoder.levels.len(), depth);
            let mut parameters =
                ParameterGroup::zeros("", layout, Backend { kind: Kind::Double, ..Backend::new(Device::Cpu) }).unwrap();
            parameters.initialize(Key(5)).unwrap();
            let pyramid = |changed: Option<usize>| {
                let values: Vec<_> = (0..2 * steps).map(|at| f64::from(changed == Some(at / 2))).collect();
                encoder.pyramid(&parameters, Activation::Tanh, &Tensor::from_slice(&values)).unwrap()
            };
            let before = pyramid(None);
            for step in [0, steps / 3, steps - 1] {
                for (level, (before, after)) in before.iter().zip(pyramid(Some(step))).enumerate() {
                    let moved = before.ne_tensor(&after).any_dim(2, false).view([-1]).nonzero().view([-1]);
                    // Counting back from the newest, position `p` ends `p * span` steps ago.
                    let (span, positions) = (2 << level, before.size()[1] as usize);
                    let expected = positions - 1 - (steps - 1 - step) / span;
                    assert_eq!(Vec::<i64>::try_from(moved).unwrap(), [expected as i64], "step {step} of {steps}");
                }
            }
        }
    }
}
