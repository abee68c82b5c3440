//! Deterministic mode's timetable: the job's unrolls go round its environments in order, batch after batch.

use std::ops::Range;

use rljob_config::settings::Actors;
use rljob_proto::v1::Turn;

/// A run of unrolls from one group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Duty {
    pub actor: u32,
    pub turn: Turn,
    pub unrolls: usize,
}

#[derive(Debug)]
pub struct Timetable {
    pub actors: u32,
    pub layout: Actors,
    /// The unrolls that one environment makes at once.
    pub agents: usize,
    /// The unrolls in a batch, and which of them are this learner's.
    pub batch: usize,
    pub own: Range<usize>,
    /// The timetable starts anew with each generation, at this update.
    pub generation: u64,
    pub first_update: u64,
}

impl Timetable {
    /// In the order of the batch.
    pub fn duties(&self, update: u64) -> Vec<Duty> {
        let per_actor = self.layout.envs_per_actor as usize * self.agents;
        let envs = self.actors as usize * per_actor;
        let start = (update - self.first_update) as usize * self.batch;
        let (mut next, end, mut duties) = (start + self.own.start, start + self.own.end, Vec::new());
        while next < end {
            let (round, actor, env) = (next / envs, next % envs / per_actor, next % per_actor);
            let members = |envs: Range<usize>| envs.start * self.agents..envs.end * self.agents;
            let mut groups = self.layout.group_members().map(members).enumerate();
            let (group, members) = groups.find(|(_, members)| members.contains(&env)).expect("groups cover the actor");
            let position = (round * members.len() + env - members.start) as u64;
            let unrolls = (members.end - env).min(end - next);
            let turn = Turn { group: group as u32, position, generation: self.generation };
            duties.push(Duty { actor: actor as u32, turn, unrolls });
            next += unrolls;
        }
        duties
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
            let learners = [0..split, split..batch].map(|own| Timetable {
                actors: 3,
                layout: layout.clone(),
                agents,
                batch,
                own,
                generation: 1,
                first_update: 9,
            });
            let mut positions = HashMap::new();
            for duty in (9..9 + 15 * agents as u64)
                .flat_map(|update| learners.iter().flat_map(move |learner| learner.duties(update)))
            {
                let position = positions.entry((duty.actor, duty.turn.group)).or_insert(0);
                assert_eq!(*position, duty.turn.position);
                *position += duty.unrolls as u64;
            }
            let each = (batch * agents) as u64;
            let even = (0..3).flat_map(|actor| [((actor, 0), 2 * each), ((actor, 1), 3 * each)]);
            assert_eq!(positions, even.collect());
        }
    }
}
