//! Who is asked for unrolls, and how many.

use std::collections::VecDeque;

use rljob_config::{Settings, settings::Algorithm, worker::LearnerPlan};
use rljob_proto::v1::Turn;

use super::{
    credits::Credits,
    lockstep::{Duty, Timetable},
    roster::{Roster, SessionId},
};
use crate::{Learner, board::Published};

pub enum Demand {
    /// Whoever has been idle longest, for as much as the credits allow.
    Credits { credits: Credits, size: GrantSize },
    /// The timetable's actors. The duties of the current batch wait here until their actors have connected.
    Lockstep { timetable: Timetable, due: VecDeque<Duty> },
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum GrantSize {
    Group,
    /// Training waits for the slowest grant of a synchronous batch, so the work is spread over all slots.
    Spread,
    /// One gradient is one update.
    Batch,
}

impl Demand {
    /// For a generation whose first weights are these.
    pub fn new(Learner { plan, settings, .. }: &Learner, agents: usize, weights: &Published) -> Self {
        let (training, share) = (&settings.training, share(plan, settings));
        let Published { generation, version, .. } = *weights;
        if let Some(actors) = training.lockstep_actors {
            let (first, batch) = (plan.ranks[0].first_unroll as usize, training.unrolls());
            let (layout, own) = (settings.actors.clone(), first..first + share);
            let timetable = Timetable { actors, layout, agents, batch, own, generation, first_update: version };
            return Self::Lockstep { timetable, due: [].into() };
        }
        let size = match settings.algorithm {
            Algorithm::A3c(_) => GrantSize::Batch,
            _ if training.max_policy_lag == 0 => GrantSize::Spread,
            _ => GrantSize::Group,
        };
        Self::Credits { credits: Credits::new(share, training.max_policy_lag, version), size }
    }

    pub fn next_grant(
        &mut self,
        roster: &mut Roster,
        share: usize,
        agents: usize,
    ) -> Option<(SessionId, usize, Option<Turn>)> {
        let (slots, environments) = (roster.slots, roster.environments);
        match self {
            Self::Credits { credits, size } => {
                let (id, unrolls) = roster.engage(|group| match size {
                    GrantSize::Group => credits.take(group, environments),
                    GrantSize::Spread => {
                        credits.take(group.min(share.div_ceil(slots).next_multiple_of(agents)), environments)
                    }
                    GrantSize::Batch => credits.take(share, share * slots),
                })?;
                Some((id, unrolls, None))
            }
            Self::Lockstep { due, .. } => {
                let Duty { actor, turn, unrolls } = *due.front()?;
                let (id, _) = roster.sessions().find(|(_, s)| s.hello.as_ref().is_some_and(|h| h.actor == actor))?;
                due.pop_front().map(|_| (id, unrolls, Some(turn)))
            }
        }
    }
}

/// A learner's unrolls in each batch.
pub fn share(plan: &LearnerPlan, settings: &Settings) -> usize {
    plan.ranks.iter().map(|rank| (rank.batch_size / settings.training.unroll_length) as usize).sum()
}
