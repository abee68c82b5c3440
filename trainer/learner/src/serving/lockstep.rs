//! The schedule of deterministic mode. It takes unrolls from the job's environments in round-robin order, and each
//! batch continues where the previous one ended.

use std::ops::Range;

use rljob_config::settings::Actors;
use rljob_proto::v1::Turn;

/// A number of consecutive unrolls that one group of one actor must produce.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Assignment {
    pub actor: u32,
    pub turn: Turn,
    pub unrolls: usize,
}

#[derive(Debug)]
pub struct LockstepSchedule {
    pub actors: u32,
    pub layout: Actors,
    /// The number of agents in each environment. Each agent has a row, and each row produces one unroll per round.
    pub agents: usize,
    /// The number of unrolls in a batch, over all learners.
    pub batch_unrolls: usize,
    /// The unrolls of each batch that this learner collects.
    pub learner_range: Range<usize>,
    /// The schedule restarts with each generation.
    pub generation: u64,
}

impl LockstepSchedule {
    /// Returns this learner's assignments for the generation's batch with this index, in the order of the batch.
    pub fn assignments(&self, batch: u64) -> Vec<Assignment> {
        let rows_per_actor = self.layout.envs_per_actor as usize * self.agents;
        let total_rows = self.actors as usize * rows_per_actor;
        // Unrolls are numbered from the start of the generation.
        let batch_start = batch as usize * self.batch_unrolls;
        let mut next = batch_start + self.learner_range.start;
        let end = batch_start + self.learner_range.end;
        let mut assignments = Vec::new();
        while next < end {
            let round = next / total_rows;
            let actor = next % total_rows / rows_per_actor;
            let row = next % rows_per_actor;
            let to_rows = |envs: Range<usize>| envs.start * self.agents..envs.end * self.agents;
            let mut groups = self.layout.group_members().map(to_rows).enumerate();
            let (group, rows) = groups.find(|(_, rows)| rows.contains(&row)).expect("groups cover the actor");
            let position = (round * rows.len() + row - rows.start) as u64;
            let unrolls = (rows.end - row).min(end - next);
            let turn = Turn { group: group as u32, position, generation: self.generation };
            assignments.push(Assignment { actor: actor as u32, turn, unrolls });
            next += unrolls;
        }
        assignments
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    #[test]
    fn learners_together_take_each_group_in_unbroken_order() {
        for (batch, split, agents) in [(3, 1, 1), (15, 0, 1), (38, 20, 1), (8, 3, 2)] {
            let layout = Actors { envs_per_actor: 5, groups: 2, gpu: None };
            let learners = [0..split, split..batch].map(|learner_range| LockstepSchedule {
                actors: 3,
                layout: layout.clone(),
                agents,
                batch_unrolls: batch,
                learner_range,
                generation: 1,
            });
            let mut positions = HashMap::new();
            for assignment in (0..15 * agents as u64)
                .flat_map(|update| learners.iter().flat_map(move |learner| learner.assignments(update)))
            {
                let position = positions.entry((assignment.actor, assignment.turn.group)).or_insert(0);
                assert_eq!(*position, assignment.turn.position);
                *position += assignment.unrolls as u64;
            }
            let rounds = (batch * agents) as u64;
            let expected = (0..3).flat_map(|actor| [((actor, 0), 2 * rounds), ((actor, 1), 3 * rounds)]);
            assert_eq!(positions, expected.collect());
        }
    }
}
