//! The seam between actors and environments.

use std::ops::Range;

use crate::{Fault, space::Spaces};

/// How a step left its episode.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Ending {
    Continues = 0,
    /// A terminal state: nothing follows, so nothing is bootstrapped.
    Terminated = 1,
    /// A time limit: the value of the final observation stands in for what would have followed.
    Truncated = 2,
}

impl Ending {
    pub fn from_byte(byte: u8) -> Option<Self> {
        [Self::Continues, Self::Terminated, Self::Truncated].get(usize::from(byte)).copied()
    }

    pub fn ends(self) -> bool {
        self != Self::Continues
    }
}

/// What one step of some environments led to, apart from their next observations.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Transitions {
    pub rewards: Vec<f32>,
    pub endings: Vec<Ending>,
    /// The last observation of each truncated episode, in the order of the environments.
    pub final_observations: Vec<u8>,
    /// The return of each episode that ended, in the same order.
    pub returns: Vec<f64>,
}

/// A group of environments. One whose episode ends resets within that step, so no step is ever a reset.
pub trait Env: Send {
    fn spaces(&self) -> &Spaces;

    /// How many environments there are.
    fn count(&self) -> usize;

    /// Appends the current packed observation of each of `members`.
    fn observe(&self, members: Range<usize>, observations: &mut Vec<u8>);

    /// Steps each of `members` with its row of `actions`, and appends what came of it.
    fn step(&mut self, members: Range<usize>, actions: &[f32], transitions: &mut Transitions) -> Result<(), Fault>;
}
