//! Where training starts when no rank has a state: the newest checkpoint, another job's weights or the seed.

use flume::{Receiver, RecvTimeoutError};
use rljob_agent::Agent;
use rljob_checkpoint::{Checkpoint, Counters, Found};
use rljob_config::{Settings, wait::Stage};
use rljob_core::space::Spaces;
use rljob_proto::v1::Origin;
use rljob_torch::Collective;

use super::{Rank, TICK, join::Timed, muster::Kept, resuming};
use crate::{LearnerError, keeper, torch_device};

/// What rank 0 has found in the job's storage.
pub(super) enum Stored {
    Nothing,
    Own(Found),
    /// Those of `model.initFrom`.
    FirstWeights(Found),
}

impl Rank {
    /// Has all ranks agree on the version of the defaults, which is that of the state that they start from. Actors wait
    /// for it. `is_held` says whether any rank has a state.
    pub(super) fn find_origin(&mut self, is_held: bool, ranks: &mut Timed) -> Result<Stored, LearnerError> {
        let stored = if is_held || self.plan.rank != 0 { Stored::Nothing } else { self.read_storage(ranks)? };
        while !self.agree(true, ranks)? {
            self.board.wait_for(Stage::AllReduce, "learner 0 to read the job's storage".into(), None);
        }
        let own = self.learner.settings.defaults_version;
        let (version, env_steps) = match &stored {
            Stored::Own(found) => {
                (found.checkpoint.state.settings.defaults_version, found.checkpoint.state.counters.env_steps)
            }
            Stored::FirstWeights(found) => (found.checkpoint.state.settings.defaults_version, 0),
            Stored::Nothing => (own, self.kept.as_ref().map_or(0, Kept::env_steps)),
        };
        // A rank that has met no state yet names the newest version.
        let defaults_version = ranks.gather(version.into())?.into_iter().min().map_or(own, |version| version as u32);
        let env_steps = ranks.gather(env_steps)?.into_iter().max().unwrap_or_default();
        self.board.notes().origin = Some(Origin { defaults_version, env_steps });

        let settled = self.board.settle(self.learner.settings.clone());
        let kept = self.learner.settings.differences(&settled).into_iter().map(|difference| difference.field);
        if let Some(fields) = Some(kept.collect::<Vec<_>>().join(", ")).filter(|fields| !fields.is_empty()) {
            let message = format!("these keep the defaults of the release that began this run: {fields}");
            self.board.notes().digest.warn("defaults".into(), message);
        }
        self.learner.settings = settled;
        Ok(stored)
    }

    fn read_storage(&self, ranks: &mut Timed) -> Result<Stored, LearnerError> {
        let Some(keeper) = &self.keeper else { return Ok(Stored::Nothing) };
        Ok(match self.await_storage(keeper.newest(), ranks)? {
            Some(found) => Stored::Own(found),
            None => self.await_storage(keeper.first_weights(), ranks)?.map_or(Stored::Nothing, Stored::FirstWeights),
        })
    }

    /// Only rank 0 calls it. It writes nothing until the job is known to fit its folder.
    pub(super) fn origin(
        &self,
        settings: &Settings,
        spaces: &Spaces,
        stored: Stored,
        attempts: u64,
        ranks: &mut Timed,
    ) -> Result<Checkpoint, LearnerError> {
        let mut agent = Agent::new(settings, spaces, torch_device(self.plan.device))?;
        let (mut counters, mut superseded) = (Counters::default(), None);
        if let Some(keeper) = &self.keeper {
            if let Stored::Own(found) = stored {
                let limits = self.board.notes().limits;
                let resumed = resuming::resume(&mut agent, &found, settings, spaces, &limits)?;
                keeper.note_resumed(&found);
                (counters, superseded) = (resumed.counters, resumed.has_new_settings.then_some(found.location));
            } else if let Stored::FirstWeights(found) = stored {
                resuming::take_weights(&mut agent, &found, settings, spaces)?;
                found.damaged.iter().for_each(|damage| tracing::warn!("{damage}"));
                tracing::info!("starting from the weights in {}", found.location);
            }
            let claim = keeper.claim(attempts, counters.changes, superseded);
            (counters.lineage, counters.changes) = self.await_storage(claim, ranks)?;
        }
        Ok(keeper::checkpoint(settings, counters, spaces, agent.state()?.read()?))
    }

    /// Keeps the other ranks waiting in votes, which have no timeout to run into.
    fn await_storage<T>(
        &self,
        answer: Receiver<Result<T, LearnerError>>,
        ranks: &mut Timed,
    ) -> Result<T, LearnerError> {
        loop {
            match answer.recv_timeout(TICK) {
                Ok(result) => return result,
                Err(RecvTimeoutError::Timeout) => self.board.wait_for_storage("the job's storage"),
                Err(error) => return Err(LearnerError::system("use the job's storage", error)),
            }
            self.agree(false, ranks)?;
        }
    }
}
