//! Presents workers as one group of environments.
//!
//! Environments are assigned to workers round-robin, so that stepping only some of them still uses every worker.

use std::{collections::BTreeMap, mem, ops::Range};

use rljob_core::{
    actions::ActionLayout,
    env::{Env, EnvError, Transitions},
    episodes::{Episode, RunningMean},
    seed::Key,
    space::Spaces,
};

use super::{
    config::EnvConfig,
    process::Timeout,
    protocol::Signature,
    shared_buffer::SharedBuffer,
    worker::{Worker, WorkerError},
};

pub struct Pool {
    config: EnvConfig,
    signature: Signature,
    environments: usize,
    action_width: usize,
    workers: Vec<Worker>,
    /// One buffer for each worker.
    buffers: Vec<SharedBuffer>,
    /// The statistics of each info key since the last call of `take_metrics`.
    info_stats: Vec<RunningMean>,
    /// The error that ended the pool, which every later step returns.
    failure: Option<EnvError>,
    /// Whether a step has succeeded in this job. After that, no fault is assumed to be permanent.
    has_stepped: bool,
}

impl Pool {
    pub fn start(config: &EnvConfig, keys: &[Key], count: usize) -> Result<Self, EnvError> {
        let spawn = |index| Worker::spawn(config, keys[index..].iter().step_by(count).copied().collect());
        let mut workers = (0..count).map(spawn).collect::<Result<Vec<_>, _>>()?;
        let ready = workers.iter_mut().map(|worker| worker.wait_ready(config, None));
        let (mut signatures, buffers): (Vec<_>, _) = ready.collect::<Result<_, _>>()?;
        let mut signature = signatures.swap_remove(0);
        // The observation bounds are kept only if all workers agree on them.
        let bounds = &mut signature.spaces.observation_bounds;
        bounds.take_if(|first| signatures.iter().any(|other| other.spaces.observation_bounds.as_ref() != Some(first)));
        if signatures.iter().any(|other| *other != signature) {
            return Err(EnvError::Unusable(
                config.status_line("its copies have different spaces; give them all the same"),
            ));
        }
        Ok(Self {
            config: config.clone(),
            environments: keys.len(),
            action_width: ActionLayout::new(&signature.spaces.action).width(),
            signature,
            workers,
            buffers,
            info_stats: vec![RunningMean::default(); config.info_keys.len()],
            failure: None,
            has_stepped: config.env_steps > 0,
        })
    }

    fn environments_of(&self, members: &Range<usize>) -> Range<usize> {
        let agents = self.signature.properties.agents;
        let whole = members.start.is_multiple_of(agents) && members.end.is_multiple_of(agents);
        assert!(whole && members.end <= self.count(), "members {members:?} are not whole environments of this group");
        members.start / agents..members.end / agents
    }

    /// Steps workers in parallel, and restarts any that fault. `busy` yields each worker's index and the range of that
    /// worker's environments to step.
    fn step_workers(&mut self, busy: impl Iterator<Item = (usize, Range<usize>)> + Clone) -> Result<(), EnvError> {
        self.pending_error()?;
        let mut faults = Vec::new();
        for (index, range) in busy.clone() {
            if let Err(error) = self.workers[index].begin_step(&self.buffers[index], &range, self.config.env_steps) {
                faults.push((index, error));
            }
        }
        let mut timeout = Timeout::new(self.config.step_timeout);
        for (index, range) in busy {
            if faults.iter().any(|(faulty, _)| *faulty == index) {
                continue;
            }
            match self.workers[index].finish_step(&mut self.buffers[index], &range, &mut timeout) {
                Ok(()) if range.is_empty() => {}
                Ok(()) => {
                    for (sum, step) in self.info_stats.iter_mut().zip(self.buffers[index].info_stats()) {
                        sum.add(step);
                    }
                }
                Err(error) => faults.push((index, error)),
            }
        }
        self.failure = self.restart(&faults).err();
        self.has_stepped |= faults.is_empty();
        self.pending_error()
    }

    fn restart(&mut self, faults: &[(usize, WorkerError)]) -> Result<(), EnvError> {
        for (index, error) in faults {
            match error {
                WorkerError::Unusable(cause) if !self.has_stepped => {
                    return Err(EnvError::Unusable(self.config.status_line(cause)));
                }
                WorkerError::Fault(cause) | WorkerError::Unusable(cause) => {
                    self.workers[*index].replace(&self.config, cause)?
                }
            }
        }
        for &(index, _) in faults {
            (_, self.buffers[index]) = self.workers[index].wait_ready(&self.config, Some(&self.signature))?;
        }
        Ok(())
    }

    /// Returns the pool's failure, or else the first restart that has not been reported. All restarts count as
    /// reported.
    fn pending_error(&mut self) -> Result<(), EnvError> {
        let restarted = self.workers.iter_mut().fold(None, |line, worker| line.or(worker.restarted.take()));
        self.failure.clone().or(restarted.map(EnvError::Restarted)).map_or(Ok(()), Err)
    }
}

impl Env for Pool {
    fn spaces(&self) -> &Spaces {
        &self.signature.spaces
    }

    fn count(&self) -> usize {
        self.environments * self.signature.properties.agents
    }

    fn agents(&self) -> usize {
        self.signature.properties.agents
    }

    fn members_are_independent(&self) -> bool {
        self.signature.properties.independent_members
    }

    fn frames_per_step(&self) -> u32 {
        self.signature.properties.frames
    }

    fn agent_names(&self) -> &[String] {
        &self.signature.properties.agent_names
    }

    fn takes_turns(&self) -> bool {
        self.signature.properties.takes_turns
    }

    fn is_pending(&self, member: usize) -> bool {
        let (environment, count) = (member / self.agents(), self.workers.len());
        self.buffers[environment % count].is_pending(environment / count, member % self.agents())
    }

    fn uses_progress(&self) -> bool {
        self.signature.properties.uses_progress
    }

    /// Workers receive the count with their next step, or when they are restarted.
    fn set_progress(&mut self, env_steps: u64) {
        self.config.env_steps = env_steps;
    }

    fn observe(&self, members: Range<usize>, observations: &mut Vec<u8>) {
        let count = self.workers.len();
        observations.reserve(members.len() / self.agents() * self.buffers[0].observations(0).len());
        for environment in self.environments_of(&members) {
            observations.extend_from_slice(self.buffers[environment % count].observations(environment / count));
        }
    }

    fn step(&mut self, members: Range<usize>, actions: &[f32], transitions: &mut Transitions) -> Result<(), EnvError> {
        assert_eq!(members.len() * self.action_width, actions.len(), "one row of actions for each member");
        let (environments, count) = (self.environments_of(&members), self.workers.len());
        for (environment, rows) in environments.clone().zip(actions.chunks_exact(self.agents() * self.action_width)) {
            self.buffers[environment % count].set_actions(environment / count, rows);
        }
        let Range { start, end } = environments;
        // The worker `index` holds the environments `index`, `index + count`, and so on.
        let range_of = |index| (start + count - 1 - index) / count..(end + count - 1 - index) / count;
        self.step_workers((0..count).map(|index| (index, range_of(index))).filter(|(_, range)| !range.is_empty()))?;
        environments.for_each(|environment| self.buffers[environment % count].append(environment / count, transitions));
        Ok(())
    }

    fn truncate(&mut self) -> Result<Vec<Episode>, EnvError> {
        let (count, agents) = (self.workers.len(), self.agents());
        self.step_workers((0..count).map(|index| (index, 0..0)))?;
        let episodes_of =
            |environment: usize| self.buffers[environment % count].episodes(environment / count, environment * agents);
        Ok((0..self.environments).flat_map(episodes_of).collect())
    }

    fn take_warnings(&mut self) -> BTreeMap<String, String> {
        self.workers.iter_mut().flat_map(|worker| mem::take(&mut worker.warnings)).collect()
    }

    fn take_metrics(&mut self) -> Vec<(String, RunningMean)> {
        let named = self.config.info_keys.iter().zip(&mut self.info_stats).filter(|(_, stats)| stats.count > 0);
        named.map(|(key, stats)| (key.clone(), mem::take(stats))).collect()
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        // Ask all workers to exit before waiting for any, so that they close their environments in parallel.
        self.workers.iter_mut().for_each(Worker::request_exit);
    }
}
