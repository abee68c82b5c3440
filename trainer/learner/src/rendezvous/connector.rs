//! Joins a rank to a generation, and connects that generation's collective.

use std::{sync::Arc, time::Duration};

use rljob_config::wait::Stage;
use rljob_torch::{Member, ProcessGroup, SingleRank};

use super::{
    handler::{Membership, RendezvousHandler},
    network_checks::{listen_for_probes, measure_bandwidth, probe},
    timed_collective::TimedCollective,
};
use crate::{context::RankContext, error::LearnerError};

/// How long a rank may keep the others waiting in one operation, before all ranks form a new generation.
const COLLECTIVE_TIMEOUT: Duration = Duration::from_secs(5 * 60);

pub struct Connector {
    handler: Arc<RendezvousHandler>,
    /// Each learner's attempt number when this rank last synchronized its state with that learner.
    synced_attempts: Vec<u32>,
}

impl Connector {
    /// Starts listening for probes and sending heartbeats. Call it inside the Tokio runtime.
    pub fn start(context: &RankContext) -> Result<Self, LearnerError> {
        let learner = &context.learner;
        let probe_address = if context.is_first_local_rank() && learner.learners.len() > 1 {
            let address = listen_for_probes(learner.address);
            address.map_err(|error| LearnerError::system("listen for other learners", error))?.to_string()
        } else {
            String::new()
        };
        let handler = RendezvousHandler::start(learner, context.plan.rank, probe_address, context.status.clone())
            .map_err(|error| LearnerError::system("find learner 0", error))?;
        Ok(Self { handler, synced_attempts: vec![0; learner.learners.len()] })
    }

    /// Blocks until all ranks have joined the next generation, and reports which learner is missing meanwhile.
    ///
    /// Gloo's errors do not name a missing rank, so the collective is connected only after this has returned.
    pub fn join(&self, context: &RankContext) -> Result<Membership, LearnerError> {
        context.status.set_busy(false);
        self.handler.next_generation(|missing_rank, cause| {
            let learner = missing_rank / context.learner.plan.ranks.len() as u32;
            let address = context.learner.learners.get(learner as usize).map_or("", String::as_str);
            let what = format!("learner {learner} at {address} ({})", cause.unwrap_or("it has not joined"));
            context.status.set_waiting(Stage::Joining, what, Some(learner));
        })
    }

    /// Connects the collective of the generation that `membership` belongs to.
    ///
    /// If a peer is unreachable, a rank that `has_state` keeps trying, so that its state is not lost. A rank without
    /// a state gives up, with an error that names the peer.
    pub fn connect(
        &self,
        context: &RankContext,
        membership: &Arc<Membership>,
        has_state: bool,
    ) -> Result<TimedCollective, LearnerError> {
        let RankContext { learner, plan, status } = context;
        let (rank, size) = (plan.rank as usize, learner.plan.world_size as usize);
        if size == 1 {
            return Ok(TimedCollective::new(Box::new(SingleRank), status.clone()));
        }
        if context.is_first_local_rank() {
            probe_peers(context, membership, has_state)?;
        }

        let suspect = suspect(&self.synced_attempts, &membership.attempts, learner.index(), has_state);
        status.set_waiting(Stage::AllReduce, "the ranks to connect to each other", Some(suspect));
        let device = context.device();
        let member = Member { rank, size, address: learner.address, device, timeout: COLLECTIVE_TIMEOUT };
        let mut group = ProcessGroup::join(membership.clone(), member)?;
        let bytes_per_second = measure_bandwidth(&mut group, device)?;
        status.set_all_reduce_bandwidth(bytes_per_second);
        let generation = membership.generation;
        tracing::info!(rank, size, device = %plan.device, bytes_per_second, generation, "joined the collective");
        Ok(TimedCollective::new(Box::new(group), status.clone()))
    }

    /// Records that this rank has synchronized its state with the learners of `membership`.
    pub fn mark_synced(&mut self, membership: &Membership) {
        self.synced_attempts.clone_from(&membership.attempts);
    }

    /// Leaves the current generation, which ends it for all ranks.
    pub fn leave(&self) {
        self.handler.leave();
    }
}

/// Checks that every other learner accepts a TCP connection from this one.
fn probe_peers(context: &RankContext, membership: &Membership, retry_forever: bool) -> Result<(), LearnerError> {
    for (peer, address) in (0..).zip(&membership.probe_addresses) {
        if peer != context.learner.index()
            && let Ok(address) = address.parse()
        {
            let on_failure = |what: String| context.status.set_waiting(Stage::Joining, what, Some(peer));
            probe(peer, address, retry_forever, membership, on_failure)?;
        }
    }
    Ok(())
}

/// Returns the learner to restart if the collective does not connect. A learner that has just started is the likely
/// cause, and has no state to lose.
fn suspect(synced_attempts: &[u32], attempts: &[u32], this_learner: u32, has_state: bool) -> u32 {
    let is_new = |learner: u32| attempts.get(learner as usize) != synced_attempts.get(learner as usize);
    if !has_state && is_new(this_learner) {
        return this_learner;
    }
    let learners = synced_attempts.len() as u32;
    (0..learners).find(|&learner| is_new(learner)).unwrap_or(learners - 1)
}

#[cfg(test)]
mod tests {
    use super::suspect;

    #[test]
    fn a_collective_that_does_not_connect_is_blamed_on_the_new_learner_and_never_on_the_survivor() {
        assert_eq!([suspect(&[0, 0], &[3, 1], 0, false), suspect(&[2, 1], &[3, 1], 1, true)], [0, 0]);
        assert_eq!([suspect(&[0, 0], &[2, 1], 1, false), suspect(&[2, 0], &[2, 1], 0, true)], [1, 1]);
    }
}
