//! Identifies a worker of a local run.

use std::fmt;

use rljob_crds::pods::Role;

/// A worker's role and index, displayed as in `learner-0`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Worker {
    pub role: Role,
    pub index: u32,
}

impl fmt::Display for Worker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.role, self.index)
    }
}
