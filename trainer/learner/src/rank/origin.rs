//! Where training starts when no rank has a state: the newest checkpoint, another job's weights or the seed.

use flume::{Receiver, RecvTimeoutError};
use rljob_agent::{Agent, AgentError};
use rljob_checkpoint::{Checkpoint, Counters, Found};
use rljob_core::space::Spaces;
use rljob_crds::Settings;

use super::{Rank, TICK, join::Timed};
use crate::{LearnerError, keeper, torch_device};

impl Rank {
    /// Only rank 0 calls it.
    pub(super) fn origin(
        &self,
        settings: &Settings,
        spaces: &Spaces,
        restarts: u64,
        ranks: &mut Timed,
    ) -> Result<Checkpoint, LearnerError> {
        let mut agent = Agent::new(settings, spaces, torch_device(self.plan.device))?;
        let mut counters = Counters::default();
        if let Some(keeper) = &self.keeper {
            let misfit = |found: &Found, resuming, error| match error {
                AgentError::Model(difference) => LearnerError::foreign(&found.location, resuming, &difference),
                other => other.into(),
            };
            let check = |found: &Found, resuming| {
                found.checkpoint.state.check(settings, spaces, resuming).map_err(AgentError::Model)
            };
            if let Some(found) = self.await_storage(keeper.newest(), ranks)? {
                let restored = check(&found, true).and_then(|()| agent.restore(&found.checkpoint.learnt));
                restored.map_err(|error| misfit(&found, true, error))?;
                keeper.note_resumed(&found);
                counters = found.checkpoint.state.counters;
            } else if let Some(found) = self.await_storage(keeper.first_weights(), ranks)? {
                let loaded = check(&found, false).and_then(|()| agent.load_weights(&found.checkpoint.learnt.weights));
                loaded.map_err(|error| misfit(&found, false, error))?;
                found.damaged.iter().for_each(|damage| tracing::warn!("{damage}"));
                tracing::info!("starting from the weights in {}", found.location);
            }
            counters.lineage = self.await_storage(keeper.claim(restarts), ranks)?;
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
