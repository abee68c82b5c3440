//! The spread of imagined returns, by which the actor's advantages are divided.

use rljob_torch::Collective;

use crate::error::Result;

const PERCENTILES: [f64; 2] = [0.05, 0.95];
/// Each update moves the running percentiles by this fraction of the way.
const RATE: f64 = 0.01;

/// The running 5th and 95th percentiles of the returns.
#[derive(Clone, Copy, Debug, Default)]
pub struct ReturnScale(pub [f64; 2]);

impl ReturnScale {
    /// Small returns are not magnified, since they may be only noise.
    pub fn divisor(self) -> f64 {
        (self.0[1] - self.0[0]).max(1.)
    }

    /// Returns the scale after a batch, of which this rank has `returns`. Percentiles cannot be averaged, so the ranks
    /// gather all returns.
    pub fn after(self, returns: &[f64], ranks: &mut dyn Collective) -> Result<Self> {
        let counts: Vec<_> = ranks.all_gather(returns.len() as u64)?.into_iter().map(|count| count as usize).collect();
        let mut all = vec![0.; counts.iter().sum()];
        if all.is_empty() {
            return Ok(self);
        }
        all[counts[..ranks.rank()].iter().sum()..][..returns.len()].copy_from_slice(returns);
        ranks.sum(&mut all)?;
        all.sort_unstable_by(f64::total_cmp);
        Ok(Self([0, 1].map(|index| {
            let position = PERCENTILES[index] * (all.len() - 1) as f64;
            let (below, above) = (all[position.floor() as usize], all[position.ceil() as usize]);
            let percentile = below + position.fract() * (above - below);
            self.0[index] + RATE * (percentile - self.0[index])
        })))
    }
}
