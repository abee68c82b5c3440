//! What can go wrong, and what a user can edit.

use crate::system::{LEARNERS, Scenario, System};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    Crash(u32),
    /// The learner gets SIGTERM.
    Preempt(u32),
    /// One of the learner's collective operations times out.
    Timeout(u32),
    /// The learners in this bit set reach each other and the storage, but neither the runner nor the other learners.
    Partition(u32),
    Resize(u32),
}

impl Fault {
    pub fn all() -> impl Iterator<Item = Self> {
        let single = (0..LEARNERS).flat_map(|index| [Self::Crash(index), Self::Preempt(index), Self::Timeout(index)]);
        single.chain((1..1 << LEARNERS).map(Self::Partition)).chain((1..=LEARNERS).map(Self::Resize))
    }

    pub fn apply(self, scenario: &Scenario, system: &System) -> Option<System> {
        // Each learner that is cut off counts as one fault.
        let cost = if let Self::Partition(set) = self { set.count_ones() as u8 } else { 1 };
        let faults_left = system.faults_left.checked_sub(cost)?;
        let mut next = system.clone();
        match self {
            Self::Crash(index) => _ = next.nodes.remove(system.newest_node(index)?),
            Self::Preempt(index) => next.nodes[system.newest_node(index)?].terminate(),
            Self::Timeout(index) => {
                let node = &mut next.nodes[system.newest_node(index)?];
                node.participant.generation()?;
                node.participant.leave();
                node.settle();
            }
            Self::Partition(set) => next.nodes.iter_mut().for_each(|node| node.is_cut_off = set >> node.index & 1 == 1),
            Self::Resize(replicas) if replicas >= scenario.min_replicas => next.runner.size.replicas = replicas,
            Self::Resize(_) => {}
        }
        (next != *system).then(|| {
            next.faults_left = faults_left;
            next.change_view();
            next.audit.has_had_failure |= !matches!(self, Self::Resize(_) | Self::Timeout(_));
            next
        })
    }
}
