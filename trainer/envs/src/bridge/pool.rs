//! Presents workers as one group of environments.
//!
//! Environments are dealt to the workers in turn, so that stepping only some of them still uses every worker.

use std::{collections::BTreeMap, mem, ops::Range};

use rljob_core::{
    actions::ActionLayout,
    env::{Env, EnvError, Transitions},
    episodes::{Episode, RunningMean},
    seed::Key,
    space::Spaces,
};

use super::{
    EnvConfig,
    board::Board,
    process::Patience,
    protocol::Signature,
    worker::{Setback, Worker},
};

pub struct Pool {
    recipe: EnvConfig,
    signature: Signature,
    environments: usize,
    action_width: usize,
    workers: Vec<Worker>,
    /// One for each worker.
    boards: Vec<Board>,
    /// One for each info key.
    tallies: Vec<RunningMean>,
    failure: Option<EnvError>,
    /// Once a step has succeeded in this job, no fault is taken as certain to recur.
    has_worked: bool,
}

impl Pool {
    pub fn start(recipe: &EnvConfig, keys: &[Key], count: usize) -> Result<Self, EnvError> {
        let spawn = |index| Worker::spawn(recipe, keys[index..].iter().step_by(count).copied().collect());
        let mut workers = (0..count).map(spawn).collect::<Result<Vec<_>, _>>()?;
        let settled = workers.iter_mut().map(|worker| worker.settle(recipe, None));
        let (mut signatures, boards): (Vec<_>, _) = settled.collect::<Result<_, _>>()?;
        let mut signature = signatures.swap_remove(0);
        let bounds = &mut signature.spaces.observation_bounds;
        bounds.take_if(|own| signatures.iter().any(|other| other.spaces.observation_bounds.as_ref() != Some(own)));
        if signatures.iter().any(|other| *other != signature) {
            return Err(EnvError::Unusable(recipe.line("its copies have different spaces; give them all the same")));
        }
        Ok(Self {
            recipe: recipe.clone(),
            environments: keys.len(),
            action_width: ActionLayout::new(&signature.spaces.action).width(),
            signature,
            workers,
            boards,
            tallies: vec![RunningMean::default(); recipe.info_keys.len()],
            failure: None,
            has_worked: recipe.env_steps > 0,
        })
    }

    fn environments_of(&self, members: &Range<usize>) -> Range<usize> {
        let agents = self.signature.facts.agents;
        let whole = members.start.is_multiple_of(agents) && members.end.is_multiple_of(agents);
        assert!(whole && members.end <= self.count(), "members {members:?} are not whole environments of this group");
        members.start / agents..members.end / agents
    }

    /// Steps the workers side by side, each with a range of its own environments, and restarts those that fault.
    fn step_workers(&mut self, busy: impl Iterator<Item = (usize, Range<usize>)> + Clone) -> Result<(), EnvError> {
        self.report()?;
        let mut faults = Vec::new();
        for (index, own) in busy.clone() {
            if let Err(setback) = self.workers[index].begin_step(&self.boards[index], &own, self.recipe.env_steps) {
                faults.push((index, setback));
            }
        }
        let mut patience = Patience::new(self.recipe.step_timeout);
        for (index, own) in busy {
            if faults.iter().any(|(faulty, _)| *faulty == index) {
                continue;
            }
            match self.workers[index].finish_step(&mut self.boards[index], &own, &mut patience) {
                Ok(()) if own.is_empty() => {}
                Ok(()) => {
                    self.tallies.iter_mut().zip(self.boards[index].tallies()).for_each(|(sum, step)| sum.add(step))
                }
                Err(setback) => faults.push((index, setback)),
            }
        }
        self.failure = self.restart(&faults).err();
        self.has_worked |= faults.is_empty();
        self.report()
    }

    fn restart(&mut self, faults: &[(usize, Setback)]) -> Result<(), EnvError> {
        for (index, setback) in faults {
            match setback {
                Setback::Unusable(cause) if !self.has_worked => {
                    return Err(EnvError::Unusable(self.recipe.line(cause)));
                }
                Setback::BoxError(cause) | Setback::Unusable(cause) => {
                    self.workers[*index].replace(&self.recipe, cause)?
                }
            }
        }
        for &(index, _) in faults {
            (_, self.boards[index]) = self.workers[index].settle(&self.recipe, Some(&self.signature))?;
        }
        Ok(())
    }

    /// The failure, or else any restart that has not been reported.
    fn report(&mut self) -> Result<(), EnvError> {
        let restarted = self.workers.iter_mut().fold(None, |line, worker| line.or(worker.restarted.take()));
        self.failure.clone().or(restarted.map(EnvError::Restarted)).map_or(Ok(()), Err)
    }
}

impl Env for Pool {
    fn spaces(&self) -> &Spaces {
        &self.signature.spaces
    }

    fn count(&self) -> usize {
        self.environments * self.signature.facts.agents
    }

    fn agents(&self) -> usize {
        self.signature.facts.agents
    }

    fn members_play_alone(&self) -> bool {
        self.signature.facts.alone
    }

    fn frames_per_step(&self) -> u32 {
        self.signature.facts.frames
    }

    fn agent_names(&self) -> &[String] {
        &self.signature.facts.agent_names
    }

    fn takes_turns(&self) -> bool {
        self.signature.facts.takes_turns
    }

    fn is_pending(&self, member: usize) -> bool {
        let (environment, count) = (member / self.agents(), self.workers.len());
        self.boards[environment % count].is_pending(environment / count, member % self.agents())
    }

    fn follows_progress(&self) -> bool {
        self.signature.facts.follows_progress
    }

    /// Workers hear it with their next step, or when they are restarted.
    fn set_progress(&mut self, env_steps: u64) {
        self.recipe.env_steps = env_steps;
    }

    fn observe(&self, members: Range<usize>, observations: &mut Vec<u8>) {
        let count = self.workers.len();
        observations.reserve(members.len() / self.agents() * self.boards[0].observations(0).len());
        for environment in self.environments_of(&members) {
            observations.extend_from_slice(self.boards[environment % count].observations(environment / count));
        }
    }

    fn step(&mut self, members: Range<usize>, actions: &[f32], transitions: &mut Transitions) -> Result<(), EnvError> {
        assert_eq!(members.len() * self.action_width, actions.len(), "one row of actions for each member");
        let (environments, count) = (self.environments_of(&members), self.workers.len());
        for (environment, rows) in environments.clone().zip(actions.chunks_exact(self.agents() * self.action_width)) {
            self.boards[environment % count].set_actions(environment / count, rows);
        }
        let Range { start, end } = environments;
        let share = |index| (start + count - 1 - index) / count..(end + count - 1 - index) / count;
        self.step_workers((0..count).map(|index| (index, share(index))).filter(|(_, own)| !own.is_empty()))?;
        environments.for_each(|environment| self.boards[environment % count].append(environment / count, transitions));
        Ok(())
    }

    fn truncate(&mut self) -> Result<Vec<Episode>, EnvError> {
        let (count, agents) = (self.workers.len(), self.agents());
        self.step_workers((0..count).map(|index| (index, 0..0)))?;
        let of =
            |environment: usize| self.boards[environment % count].episodes(environment / count, environment * agents);
        Ok((0..self.environments).flat_map(of).collect())
    }

    fn take_warnings(&mut self) -> BTreeMap<String, String> {
        self.workers.iter_mut().flat_map(|worker| mem::take(&mut worker.warnings)).collect()
    }

    fn take_metrics(&mut self) -> Vec<(String, RunningMean)> {
        let named = self.recipe.info_keys.iter().zip(&mut self.tallies).filter(|(_, tally)| tally.count > 0);
        named.map(|(key, tally)| (key.clone(), mem::take(tally))).collect()
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        // All at once, so that they close their environments side by side.
        self.workers.iter_mut().for_each(Worker::dismiss);
    }
}
