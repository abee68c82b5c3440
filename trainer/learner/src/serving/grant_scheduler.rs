//! Decides which actor gets the next grant, and for how many unrolls.

use std::collections::VecDeque;

use rljob_proto::v1::Turn;
use rljob_replay::ExperienceSource;

use super::{
    actor_registry::{ActorRegistry, SessionId},
    lockstep::{Assignment, LockstepSchedule},
};
use crate::config::LearnerConfig;

pub enum GrantScheduler {
    /// The slot that has been idle longest gets as many unrolls as the experience source has room for.
    OnDemand { size: GrantSize },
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
    /// Creates the scheduler for a generation that begins after `updates` updates. Each environment has `agents` agents.
    pub fn new(learner: &LearnerConfig, agents: usize, generation: u64, updates: u64) -> Self {
        let LearnerConfig { plan, settings, .. } = learner;
        let training = &settings.training;
        let share = learner_share(learner);
        if let Some(actors) = training.lockstep_actors {
            let first_unroll = plan.ranks[0].first_unroll as usize;
            let schedule = LockstepSchedule {
                actors,
                layout: settings.actors.clone(),
                agents,
                batch_unrolls: training.unrolls(),
                learner_range: first_unroll..first_unroll + share,
                generation,
                first_update: updates,
            };
            return Self::Lockstep { schedule, pending: VecDeque::new() };
        }
        let size = if rljob_agent::builder(settings).actors_send_gradients() {
            GrantSize::Batch
        } else if training.max_policy_lag == 0 {
            GrantSize::Spread
        } else {
            GrantSize::Group
        };
        Self::OnDemand { size }
    }

    /// Returns the next grant, or `None` if none can be made now. `share` is the [`learner_share`].
    pub fn next_grant(
        &mut self,
        actors: &mut ActorRegistry,
        source: &mut dyn ExperienceSource,
        share: usize,
        agents: usize,
    ) -> Option<ScheduledGrant> {
        let (slots, environments) = (actors.total_slots, actors.total_environments);
        match self {
            Self::OnDemand { size } => {
                let (session, unrolls) = actors.acquire_slot(|group_size| match size {
                    GrantSize::Group => source.reserve(group_size, environments),
                    GrantSize::Spread => {
                        let unrolls_per_slot = share.div_ceil(slots).next_multiple_of(agents);
                        source.reserve(group_size.min(unrolls_per_slot), environments)
                    }
                    GrantSize::Batch => source.reserve(share, share * slots),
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

/// Returns the number of unrolls that this learner contributes to each batch.
pub fn learner_share(LearnerConfig { plan, settings, .. }: &LearnerConfig) -> usize {
    plan.ranks.iter().map(|rank| (rank.batch_size / settings.training.unroll_length) as usize).sum()
}
