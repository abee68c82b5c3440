//! The trait between a learner and the experience that it trains on.

use rljob_core::{episodes::Episode, unrolls::Unrolls};

/// New experience, for the job's counters and its mean return. A source reports each step and episode exactly once,
/// however often it is trained on.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Collected {
    /// The number of steps that are not padding.
    pub steps: u64,
    /// The episodes that ended in those steps.
    pub episodes: Vec<Episode>,
}

impl Collected {
    pub fn of(unrolls: &Unrolls) -> Self {
        Self { steps: unrolls.present_versions().count() as u64, episodes: unrolls.episodes.clone() }
    }
}

/// One learner's part of the batch of one update.
#[derive(Clone, Debug, PartialEq)]
pub struct Sample {
    pub unrolls: Unrolls,
    /// The experience that counts as collected once this update is made.
    pub collected: Collected,
}

/// Decides how much actors collect, stores their unrolls and returns batches.
pub trait ExperienceSource: Send {
    /// Reserves room for up to `wanted` unrolls, and returns how many an actor may now collect. `capacity` is the
    /// number of unrolls that all actors together can collect at once.
    fn reserve(&mut self, wanted: usize, capacity: usize) -> Option<usize>;

    /// Releases a reservation that will never be filled.
    fn cancel(&mut self, unrolls: usize);

    /// Stores unrolls that fill a reservation.
    fn insert(&mut self, unrolls: Unrolls);

    /// Returns the data for one more update, or `None` if there is not enough yet.
    fn sample(&mut self) -> Option<Sample>;

    /// Tells the source that the job has completed this many updates in all.
    fn set_updates(&mut self, updates: u64);
}
