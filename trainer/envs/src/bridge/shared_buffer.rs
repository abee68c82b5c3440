//! The actor's validated copy of the memory that it shares with a worker. `rljob/worker/shared_buffer.py` describes the
//! layout.
//!
//! The worker maps the memory and the actor copies from it, so a worker cannot change what has been validated.

use std::{fs::File, io, ops::Range, os::unix::fs::FileExt};

use bytemuck::{cast_slice, cast_slice_mut};
use rljob_core::{
    actions::ActionLayout,
    env::{Ending, Transitions},
    episodes::{Episode, RunningMean},
};

use super::{
    protocol::{FinishedEpisode, Signature},
    validator::Validator,
};

/// The buffer of one worker. Its methods take indices into that worker's environments.
pub struct SharedBuffer {
    agents: usize,
    validator: Validator,
    /// The size of one member's observation.
    observation_bytes: usize,
    action_width: usize,
    info_keys: usize,
    /// The byte offset of the first observation.
    observation_offset: usize,
    /// A sum and a count for each info key, then a reward and an ending for each member.
    numbers: Vec<f64>,
    endings: Vec<Ending>,
    actions: Vec<f32>,
    observations: Vec<u8>,
    final_observations: Vec<u8>,
    /// The episodes that ended in the last step. Their rows index the worker's members.
    episodes: Vec<Episode>,
}

fn io_failure(error: io::Error) -> String {
    format!("its shared memory failed: {error}")
}

impl SharedBuffer {
    pub fn new(signature: &Signature, environments: usize, info_keys: usize) -> Self {
        let agents = signature.properties.agents;
        let members = environments * agents;
        let spaces = &signature.spaces;
        let observation_bytes = spaces.observation.bytes();
        let action_width = ActionLayout::new(&spaces.action).width();
        let numbers = 2 * info_keys + 2 * members;
        Self {
            agents,
            validator: Validator::new(&spaces.observation),
            observation_bytes,
            action_width,
            info_keys,
            observation_offset: (8 * numbers + 4 * members * action_width).next_multiple_of(64),
            numbers: vec![0.; numbers],
            endings: vec![Ending::Continues; members],
            actions: vec![0.; members * action_width],
            observations: vec![0; members * observation_bytes],
            final_observations: vec![0; members * observation_bytes],
            episodes: Vec::new(),
        }
    }

    /// Returns the range that `environments` occupy in an array that has `width` values for each member.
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
        memory.write_all_at(cast_slice(&self.actions[span]), offset as u64).map_err(io_failure)
    }

    /// Copies and validates the observations of `environments`. On an error they are set to zero.
    pub fn read_observations(&mut self, memory: &File, environments: &Range<usize>) -> Result<(), String> {
        let span = self.span(environments, self.observation_bytes);
        let offset = (self.observation_offset + span.start) as u64;
        let rows = &mut self.observations[span];
        let read = memory.read_exact_at(rows, offset).map_err(io_failure);
        read.and_then(|()| rows.chunks_exact(self.observation_bytes).try_for_each(|row| self.validator.check(row)))
            .inspect_err(|_| rows.fill(0))
    }

    /// Copies and validates the rewards, endings and observations that a step of `environments` wrote.
    pub fn read_step(&mut self, memory: &File, environments: &Range<usize>) -> Result<(), String> {
        memory.read_exact_at(cast_slice_mut(&mut self.numbers), 0).map_err(io_failure)?;
        for member in self.span(environments, 1) {
            let [reward, ending] = self.outcome(member);
            if !(reward as f32).is_finite() {
                return Err(format!("returned a reward of {}", reward as f32));
            }
            self.endings[member] = Ending::from_byte(ending as u8).ok_or("overwrote its shared memory")?;
            if self.endings[member].has_final_observation() {
                let offset = self.observation_offset + self.observations.len() + member * self.observation_bytes;
                let row = &mut self.final_observations[member * self.observation_bytes..][..self.observation_bytes];
                memory.read_exact_at(row, offset as u64).map_err(io_failure)?;
                match self.validator.check(row) {
                    // Nothing is bootstrapped from a terminal state, so an environment need not describe it.
                    Err(_) if self.endings[member].is_terminal() => self.endings[member] = Ending::Terminated,
                    result => result?,
                }
            }
        }
        self.read_observations(memory, environments)
    }

    /// Stores the episodes that the worker reported with a step.
    pub fn set_episodes(&mut self, finished: Vec<FinishedEpisode>) {
        let episode = |(row, total, length, ends_game, info): FinishedEpisode| {
            let info = info.into_iter().map(|(sum, count)| RunningMean { sum, count }).collect();
            Episode { row, step: 0, agent: (row % self.agents) as u32, total, length, info, game_continues: !ends_game }
        };
        self.episodes = finished.into_iter().map(episode).collect();
    }

    /// Reads the observations after all the worker's environments have been reset.
    pub fn read_reset(&mut self, memory: &File) -> Result<(), String> {
        self.endings.fill(Ending::Continues);
        self.read_observations(memory, &(0..self.endings.len() / self.agents))
    }

    pub fn is_pending(&self, environment: usize, agent: usize) -> bool {
        self.endings[environment * self.agents + agent] == Ending::Pending
    }

    /// Returns one environment's episodes that ended in the last step, with rows that count from `first_row`.
    pub fn episodes(&self, environment: usize, first_row: usize) -> impl Iterator<Item = Episode> {
        let matching = self.episodes.iter().filter(move |episode| episode.row / self.agents == environment);
        matching.map(move |episode| Episode { row: first_row + episode.agent as usize, ..episode.clone() })
    }

    /// Returns a member's reward and ending.
    fn outcome(&self, member: usize) -> [f64; 2] {
        self.numbers[2 * self.info_keys..].as_chunks().0[member]
    }

    pub fn observations(&self, environment: usize) -> &[u8] {
        &self.observations[self.span(&(environment..environment + 1), self.observation_bytes)]
    }

    /// Appends the results of an environment's last step to `transitions`.
    pub fn append(&self, environment: usize, transitions: &mut Transitions) {
        transitions.episodes.extend(self.episodes(environment, transitions.rewards.len()));
        for member in self.span(&(environment..environment + 1), 1) {
            let ([reward, _], ending) = (self.outcome(member), self.endings[member]);
            transitions.rewards.push(reward as f32);
            transitions.endings.push(ending);
            if ending.has_final_observation() {
                let row = &self.final_observations[member * self.observation_bytes..][..self.observation_bytes];
                transitions.final_observations.extend_from_slice(row);
            }
        }
    }

    /// Returns the last step's info statistics, in the order of the info keys.
    pub fn info_stats(&self) -> impl Iterator<Item = RunningMean> {
        self.numbers[..2 * self.info_keys]
            .as_chunks()
            .0
            .iter()
            .map(|&[sum, count]| RunningMean { sum, count: count as u64 })
    }
}
