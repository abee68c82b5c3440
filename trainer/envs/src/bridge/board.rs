//! Our checked copy of the memory that a worker shares. `rljob/worker/board.py` describes the layout.
//!
//! The worker maps the memory and we copy from it, so nothing that a worker does can change what has been checked.

use std::{fs::File, io, ops::Range, os::unix::fs::FileExt};

use bytemuck::{cast_slice, cast_slice_mut};
use rljob_core::{
    actions::ActionLayout,
    env::{Ending, Transitions},
    episodes::{Episode, RunningMean},
};

use super::{
    checks::Checks,
    protocol::{Ended, Signature},
};

/// Its methods count in the worker's own environments.
pub struct Board {
    agents: usize,
    checks: Checks,
    /// Of one member.
    observation_bytes: usize,
    action_width: usize,
    info_keys: usize,
    first_observation: usize,
    /// A sum and a count for each info key, then a reward and an ending for each member.
    numbers: Vec<f64>,
    endings: Vec<Ending>,
    actions: Vec<f32>,
    observations: Vec<u8>,
    finals: Vec<u8>,
    /// Those of the last step. Their rows are the worker's members.
    episodes: Vec<Episode>,
}

fn unreadable(error: io::Error) -> String {
    format!("its shared memory failed: {error}")
}

impl Board {
    pub fn new(signature: &Signature, environments: usize, info_keys: usize) -> Self {
        let (spaces, agents) = (&signature.spaces, signature.facts.agents);
        let (members, observation_bytes) = (environments * agents, spaces.observation.bytes());
        let (action_width, numbers) = (ActionLayout::new(&spaces.action).width(), 2 * info_keys + 2 * members);
        Self {
            agents,
            checks: Checks::new(&spaces.observation),
            observation_bytes,
            action_width,
            info_keys,
            first_observation: (8 * numbers + 4 * members * action_width).next_multiple_of(64),
            numbers: vec![0.; numbers],
            endings: vec![Ending::Continues; members],
            actions: vec![0.; members * action_width],
            observations: vec![0; members * observation_bytes],
            finals: vec![0; members * observation_bytes],
            episodes: Vec::new(),
        }
    }

    /// Where some environments lie in an array that has `width` values for each member.
    fn span(&self, environments: &Range<usize>, width: usize) -> Range<usize> {
        environments.start * self.agents * width..environments.end * self.agents * width
    }

    pub fn set_actions(&mut self, environment: usize, rows: &[f32]) {
        let span = self.span(&(environment..environment + 1), self.action_width);
        self.actions[span].copy_from_slice(rows);
    }

    pub fn write_actions(&self, memory: &File, environments: &Range<usize>) -> Result<(), String> {
        let span = self.span(environments, self.action_width);
        let offset = 8 * self.numbers.len() + 4 * span.start;
        memory.write_all_at(cast_slice(&self.actions[span]), offset as u64).map_err(unreadable)
    }

    /// On an error, these environments' observations are zeros.
    pub fn read_observations(&mut self, memory: &File, environments: &Range<usize>) -> Result<(), String> {
        let span = self.span(environments, self.observation_bytes);
        let offset = (self.first_observation + span.start) as u64;
        let rows = &mut self.observations[span];
        let read = memory.read_exact_at(rows, offset).map_err(unreadable);
        read.and_then(|()| rows.chunks_exact(self.observation_bytes).try_for_each(|row| self.checks.check(row)))
            .inspect_err(|_| rows.fill(0))
    }

    pub fn read_step(&mut self, memory: &File, environments: &Range<usize>) -> Result<(), String> {
        memory.read_exact_at(cast_slice_mut(&mut self.numbers), 0).map_err(unreadable)?;
        for member in self.span(environments, 1) {
            let [reward, ending] = self.outcome(member);
            if !(reward as f32).is_finite() {
                return Err(format!("returned a reward of {}", reward as f32));
            }
            self.endings[member] = Ending::from_byte(ending as u8).ok_or("overwrote its shared memory")?;
            if self.endings[member] == Ending::Truncated {
                let offset = self.first_observation + self.observations.len() + member * self.observation_bytes;
                let row = &mut self.finals[member * self.observation_bytes..][..self.observation_bytes];
                memory.read_exact_at(row, offset as u64).map_err(unreadable)?;
                self.checks.check(row)?;
            }
        }
        self.read_observations(memory, environments)
    }

    /// Takes the episodes that a worker has reported with a step.
    pub fn set_episodes(&mut self, ended: Vec<Ended>) {
        let episode = |(row, total, length, ends_game, info): Ended| {
            let info = info.into_iter().map(|(sum, count)| RunningMean { sum, count }).collect();
            Episode { row, step: 0, agent: (row % self.agents) as u32, total, length, info, game_goes_on: !ends_game }
        };
        self.episodes = ended.into_iter().map(episode).collect();
    }

    /// After all the worker's environments have been reset.
    pub fn read_reset(&mut self, memory: &File) -> Result<(), String> {
        self.endings.fill(Ending::Continues);
        self.read_observations(memory, &(0..self.endings.len() / self.agents))
    }

    pub fn is_pending(&self, environment: usize, agent: usize) -> bool {
        self.endings[environment * self.agents + agent] == Ending::Pending
    }

    /// Those of one environment in the last step, with rows that count from `first_row`.
    pub fn episodes(&self, environment: usize, first_row: usize) -> impl Iterator<Item = Episode> {
        let own = self.episodes.iter().filter(move |episode| episode.row / self.agents == environment);
        own.map(move |episode| Episode { row: first_row + episode.agent as usize, ..episode.clone() })
    }

    fn outcome(&self, member: usize) -> [f64; 2] {
        self.numbers[2 * self.info_keys..].as_chunks().0[member]
    }

    pub fn observations(&self, environment: usize) -> &[u8] {
        &self.observations[self.span(&(environment..environment + 1), self.observation_bytes)]
    }

    /// Appends what the last step of an environment led to.
    pub fn append(&self, environment: usize, transitions: &mut Transitions) {
        transitions.episodes.extend(self.episodes(environment, transitions.rewards.len()));
        for member in self.span(&(environment..environment + 1), 1) {
            let ([reward, _], ending) = (self.outcome(member), self.endings[member]);
            transitions.rewards.push(reward as f32);
            transitions.endings.push(ending);
            if ending == Ending::Truncated {
                let row = &self.finals[member * self.observation_bytes..][..self.observation_bytes];
                transitions.final_observations.extend_from_slice(row);
            }
        }
    }

    /// Those of the last step, in the order of the info keys.
    pub fn tallies(&self) -> impl Iterator<Item = RunningMean> {
        self.numbers[..2 * self.info_keys]
            .as_chunks()
            .0
            .iter()
            .map(|&[sum, count]| RunningMean { sum, count: count as u64 })
    }
}
