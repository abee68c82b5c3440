//! Random numbers that depend only on a key, so that no order of events can change them.

use std::f64::consts::TAU;

const GOLDEN: u64 = 0x9e37_79b9_7f4a_7c15;

/// SplitMix64's finalizer.
fn mix(mut value: u64) -> u64 {
    value = (value ^ (value >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    value = (value ^ (value >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    value ^ (value >> 31)
}

/// What a stream of random numbers is for. No two purposes share numbers.
#[derive(Clone, Copy, Debug)]
pub enum Purpose {
    Weights,
    Minibatches,
    Environments,
    Sampling,
    Evaluation,
    Replay,
    /// The noise that an update draws for each item of its batch.
    UpdateNoise,
}

/// Identifies a stream of random numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Key(pub u64);

impl Key {
    pub fn new(seed: u64, purpose: Purpose) -> Self {
        Self(seed).child(purpose as u64)
    }

    /// Returns an independent stream for each index.
    pub fn child(self, index: u64) -> Self {
        Self(mix(mix(self.0.wrapping_add(GOLDEN)) ^ index))
    }

    pub fn rng(self) -> Rng {
        Rng(self.0)
    }
}

/// SplitMix64. It is written out here because a seed must give the same run in every release.
#[derive(Clone, Debug)]
pub struct Rng(u64);

impl Rng {
    pub fn bits(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(GOLDEN);
        mix(self.0)
    }

    /// Returns a uniform number in `[0, 1)`.
    pub fn uniform(&mut self) -> f64 {
        (self.bits() >> 11) as f64 / (1u64 << 53) as f64
    }

    /// Returns a uniform number in `[-bound, bound)`.
    pub fn within(&mut self, bound: f64) -> f64 {
        (2. * self.uniform() - 1.) * bound
    }

    /// Returns a standard normal number, by the Box-Muller transform.
    pub fn normal(&mut self) -> f64 {
        (-2. * (1. - self.uniform()).ln()).sqrt() * (TAU * self.uniform()).cos()
    }

    /// Returns `0..count` in a random order.
    pub fn permutation(&mut self, count: usize) -> Vec<usize> {
        let mut order: Vec<_> = (0..count).collect();
        for last in (1..count).rev() {
            order.swap(last, ((u128::from(self.bits()) * (last as u128 + 1)) >> 64) as usize);
        }
        order
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn matches_the_published_splitmix64_sequence() {
        let mut rng = Key(0).rng();
        assert_eq!([rng.bits(), rng.bits()], [0xe220_a839_7b1d_cdaf, 0x6e78_9e6a_a1b9_65f4]);
    }

    #[test]
    fn swapping_seed_and_indices_gives_other_streams() {
        let key = |n: u64| Key::new(n % 20, Purpose::Sampling).child(n / 20 % 20).child(n / 400);
        assert_eq!((0..8000).map(key).collect::<HashSet<_>>().len(), 8000);
    }

    #[test]
    fn every_permutation_of_three_is_about_as_likely() {
        let mut rng = Key(1).rng();
        let orders: Vec<_> = (0..6000).map(|_| rng.permutation(3)).collect();
        let distinct: HashSet<_> = orders.iter().collect();
        assert_eq!(distinct.len(), 6);
        for order in distinct {
            assert!((900..1100).contains(&orders.iter().filter(|other| *other == order).count()));
        }
    }
}
