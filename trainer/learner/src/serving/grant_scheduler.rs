//! Decides which actor gets the next grant, and for how many unrolls.

use std::collections::VecDeque;

use rljob_proto::v1::Turn;

use super::{
    actor_registry::{ActorRegistry, SessionId},
    credits::Credits,
    lockstep::{Assignment, LockstepSchedule},
};
use crate::config::LearnerConfig;

pub enum GrantScheduler {
    /// The slot that has been idle longest gets as many unrolls as there is credit for.
    OnDemand { size: GrantSize, credits: Credits },
    /// Deterministic mode follows a fixed schedule. The current batch's assignments stay in `pending` until their
    /// actors have connected.
    Lockstep { schedule: LockstepSchedule, pending: VecDeque<Assignment> },
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum GrantSize {
    /// A grant asks for one unroll from each environment of a group.
    Group,
    /// A batch is spread over all slots, because synchronous training waits for the slowest grant.
    Spread,
    /// A grant asks for a whole batch, because each gradient from an actor is one update.
    Batch,
}

/// A grant that the scheduler has decided on.
pub struct ScheduledGrant {
    pub session: SessionId,
    pub unrolls: usize,
    /// In deterministic mode, the environments that the actor must step.
    pub turn: Option<Turn>,
}

impl GrantScheduler {
    /// Creates the scheduler for a new generation. Each environment has `agents` agents.
    pub fn new(learner: &LearnerConfig, agents: usize, generation: u64) -> Self {
        let LearnerConfig { plan, settings, .. } = learner;
        let collection = settings.collection();
        if let Some(actors) = settings.training.lockstep_actors {
            let schedule = LockstepSchedule {
                actors,
                layout: settings.actors.clone(),
                agents,
                batch_unrolls: collection.unrolls,
                learner_range: settings.collected_by(&plan.ranks),
                generation,
            };
            return Self::Lockstep { schedule, pending: VecDeque::new() };
        }
        let size = if rljob_agent::builder(settings).actors_send_gradients() {
            GrantSize::Batch
        } else if collection.batches_ahead == 0 {
            GrantSize::Spread
        } else {
            GrantSize::Group
        };
        Self::OnDemand { size, credits: Credits::new(learner_share(learner), collection.batches_ahead) }
    }

    /// Allows the grants that follow once the generation has consumed this many batches.
    pub fn set_consumed_batches(&mut self, count: u64) {
        match self {
            Self::OnDemand { credits, .. } => credits.set_consumed_batches(count),
            Self::Lockstep { schedule, pending } => pending.extend(schedule.assignments(count)),
        }
    }

    /// Returns the next grant, or `None` if none can be made now. `share` is the [`learner_share`].
    pub fn next_grant(&mut self, actors: &mut ActorRegistry, share: usize, agents: usize) -> Option<ScheduledGrant> {
        let (slots, environments) = (actors.total_slots, actors.total_environments);
        match self {
            Self::OnDemand { size, credits } => {
                let (session, unrolls) = actors.acquire_slot(|group_size| match size {
                    GrantSize::Group => credits.take(group_size, environments),
                    GrantSize::Spread => {
                        let unrolls_per_slot = share.div_ceil(slots).next_multiple_of(agents);
                        credits.take(group_size.min(unrolls_per_slot), environments)
                    }
                    GrantSize::Batch => credits.take(share, share * slots),
                })?;
                Some(ScheduledGrant { session, unrolls, turn: None })
            }
            Self::Lockstep { pending, .. } => {
                let Assignment { actor, turn, unrolls } = *pending.front()?;
                let session = actors.session_of(actor)?;
                pending.pop_front();
                Some(ScheduledGrant { session, unrolls, turn: Some(turn) })
            }
        }
    }
}

/// Returns the number of unrolls that this learner contributes to each collected batch.
pub fn learner_share(LearnerConfig { plan, settings, .. }: &LearnerConfig) -> usize {
    settings.collected_by(&plan.ranks).len()
}
