//! The names of checkpoints and claims, which say all that is needed to put them in order.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Name {
    pub lineage: u32,
    pub updates: u64,
    /// Two learners that save at once must not write to the same files.
    pub learner: u32,
}

impl Name {
    pub fn parse(text: &str) -> Option<Self> {
        let [lineage, updates, learner] = parts(text)?;
        let name =
            Self { lineage: lineage.parse().ok()?, updates: updates.parse().ok()?, learner: learner.parse().ok()? };
        (name.to_string() == text).then_some(name)
    }

    /// Its place in the job's history.
    pub fn moment(self) -> (u32, u64) {
        (self.lineage, self.updates)
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:04}-{:012}-{}", self.lineage, self.updates, self.learner)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Claim {
    pub lineage: u32,
    /// The sum of the attempt numbers of the learners that made it.
    pub attempts: u64,
    pub uid: String,
}

impl Claim {
    pub fn parse(text: &str) -> Option<Self> {
        let [lineage, attempts, uid] = parts(text)?;
        Some(Self { lineage: lineage.parse().ok()?, attempts: attempts.parse().ok()?, uid: uid.into() })
    }
}

impl fmt::Display for Claim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:04}-{}-{}", self.lineage, self.attempts, self.uid)
    }
}

fn parts(text: &str) -> Option<[&str; 3]> {
    text.splitn(3, '-').collect::<Vec<_>>().try_into().ok()
}
