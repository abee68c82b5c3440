//! Joins a rank to a generation, and connects that generation's collective.

use std::{sync::Arc, time::Duration};

use rljob_config::wait::Stage;
use rljob_membership::{View, rendezvous::Generation};
use rljob_torch::{Member, ProcessGroup, SingleRank};

use super::{
    handler::{Membership, RendezvousHandler, Wait},
    network_checks::{listen_for_probes, measure_bandwidth, probe},
    timed_collective::TimedCollective,
};
use crate::{context::RankContext, error::LearnerError};

/// How long a rank may keep the others waiting in one operation, before all ranks form a new generation.
const COLLECTIVE_TIMEOUT: Duration = Duration::from_secs(5 * 60);

pub struct Connector {
    handler: RendezvousHandler,
}

impl Connector {
    /// Starts listening for probes and sending heartbeats. Call it inside the Tokio runtime.
    pub fn start(context: &RankContext) -> Result<Self, LearnerError> {
        let probe_address = if context.is_first_local_rank() {
            let address = listen_for_probes(context.learner.address);
            address.map_err(|error| LearnerError::system("listen for other learners", error))?.to_string()
        } else {
            String::new()
        };
        let handler = RendezvousHandler::start(context, probe_address);
        Ok(Self { handler: handler.map_err(|error| LearnerError::system("reach the learner's first process", error))? })
    }

    /// Blocks until all ranks of a view have joined the next generation, and reports which learner is missing meanwhile.
    ///
    /// Gloo's errors do not name a missing rank, so the collective is connected only after this has returned.
    pub fn join(&self, context: &RankContext) -> Result<Membership, LearnerError> {
        let status = &context.status;
        status.set_busy(false);
        self.handler.next_generation(|wait| match wait {
            Wait::LeftOut => status.set_waiting(Stage::Joining, "its turn to join the learners that train", None),
            Wait::For(learner, cause) => {
                let address = context.learner.learners.of(learner);
                let what = format!("learner {learner} at {address} ({})", cause.unwrap_or("it has not joined"));
                status.set_waiting(Stage::Joining, what, Some(learner));
            }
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
        let RankContext { learner, plan, status, .. } = context;
        let (rank, size) = (plan.rank as usize, learner.plan.world_size as usize);
        if size == 1 {
            status.set_all_reduce_bandwidth(None);
            return Ok(TimedCollective::new(Box::new(SingleRank), status.clone()));
        }
        if context.is_first_local_rank() {
            probe_peers(context, membership, has_state)?;
        }

        let suspect = suspect(&membership.view, learner.index(), has_state);
        status.set_waiting(Stage::AllReduce, "the ranks to connect to each other", Some(suspect));
        let device = context.device();
        let member = Member { rank, size, address: learner.address, device, timeout: COLLECTIVE_TIMEOUT };
        let mut group = ProcessGroup::join(membership.clone(), member)?;
        let bytes_per_second = measure_bandwidth(&mut group, device)?;
        status.set_all_reduce_bandwidth(Some(bytes_per_second));
        let Generation { view, round } = membership.generation;
        tracing::info!(rank, size, device = %plan.device, bytes_per_second, view, round, "joined the collective");
        Ok(TimedCollective::new(Box::new(group), status.clone()))
    }

    /// Leaves the current generation, which ends it for all ranks.
    pub fn leave(&self) {
        self.handler.leave();
    }
}

/// Checks that every other learner accepts a TCP connection from this one.
fn probe_peers(context: &RankContext, membership: &Membership, retry_forever: bool) -> Result<(), LearnerError> {
    for (peer, address) in membership.view.members().zip(&membership.probe_addresses) {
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
fn suspect(view: &View, this_learner: u32, has_state: bool) -> u32 {
    let newness = |&learner: &u32| (view.since(learner), (learner == this_learner) != has_state);
    view.members().max_by_key(newness).unwrap_or(this_learner)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_collective_that_does_not_connect_is_blamed_on_the_new_learner_and_never_on_the_survivor() {
        for (member_since, new, survivor) in [(vec![3, 1], 0, 1), (vec![2, 0, 4], 2, 0), (vec![1, 1], 0, 1)] {
            let view = View { member_since, ..View::default() };
            assert_eq!([suspect(&view, new, false), suspect(&view, survivor, true)], [new, new]);
        }
    }
}
