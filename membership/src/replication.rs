//! When an update counts, and whose state a new generation starts from.

use crate::View;

/// How far one rank has come with the newest update of its generation.
///
/// ```text
/// Committed ─► apply ─► Applied ─► confirm ─► Confirmed ─► commit ─► Committed
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum UpdateStage {
    /// The rank has changed its state. An all-reduce that another rank aborted may have given it a partial sum.
    Applied,
    /// Every rank has completed the update's all-reduces, so the state is right. Other ranks may not have a copy of it yet.
    /// A state that has just been adopted is also in this stage.
    #[default]
    Confirmed,
    /// Every rank has a copy of the state, so it outlives the loss of any of them.
    Committed,
}

impl UpdateStage {
    /// Call it before an update touches the state.
    pub fn apply(&mut self) {
        *self = Self::Applied;
    }

    /// Call it once the collective has confirmed the update's all-reduces.
    pub fn confirm(&mut self) {
        if *self == Self::Applied {
            *self = Self::Confirmed;
        }
    }

    /// Call it after a collective operation that each rank enters only once it has kept its state.
    pub fn commit(&mut self) {
        if *self == Self::Confirmed {
            *self = Self::Committed;
        }
    }

    /// Returns whether the state may be kept for the next generation, and given to actors.
    pub fn may_keep(self) -> bool {
        self != Self::Applied
    }

    /// Returns whether the state may be reported to the runner, and written as a regular checkpoint.
    pub fn may_report(self) -> bool {
        self == Self::Committed
    }
}

/// The state that a rank has kept. A newer one compares greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Offer {
    is_current: bool,
    state_view: u32,
    updates: u64,
}

impl Offer {
    /// Describes a state with `updates` updates, of a member of `view` that last adopted one in `state_view`.
    pub fn new(view: &View, learner: u32, state_view: u32, updates: u64) -> Self {
        Self { is_current: view.is_current(learner, state_view), state_view, updates }
    }
}

/// Where a new generation takes its state from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Source {
    /// This rank has every reported update.
    Current(usize),
    /// This rank has a state, but others may have trained on without it. The leader claims a new fencing epoch, and takes
    /// this state [unless storage has a newer one](is_newer_than_stored).
    Outdated(usize),
    /// No rank has a state. The leader claims a new fencing epoch, and reads storage.
    Storage,
}

impl Source {
    /// Chooses among the offers of all ranks, in order. Of equal offers it takes the first.
    pub fn choose(offers: &[Option<Offer>]) -> Self {
        let offered = offers.iter().enumerate().filter_map(|(rank, offer)| Some((rank, (*offer)?)));
        match offered.rev().max_by_key(|&(_, offer)| offer) {
            Some((rank, offer)) if offer.is_current => Self::Current(rank),
            Some((rank, _)) => Self::Outdated(rank),
            None => Self::Storage,
        }
    }

    pub fn rank(self) -> Option<usize> {
        match self {
            Self::Current(rank) | Self::Outdated(rank) => Some(rank),
            Self::Storage => None,
        }
    }
}

/// Returns whether an outdated state is better than the newest checkpoint. Each is given as its fencing epoch and updates.
pub fn is_newer_than_stored(outdated: (u32, u64), stored: Option<(u32, u64)>) -> bool {
    Some(outdated) > stored
}
