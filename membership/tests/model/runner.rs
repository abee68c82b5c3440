//! The operator or `rljob run`, whose knowledge of the learners lags behind.

use rljob_membership::{
    View,
    view_change::{Health, Learner, Size, learners_to_keep, next_view},
};

use crate::{
    learner::Node,
    system::{Bug, LEARNERS, Scenario, System},
};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Runner {
    pub size: Size,
    pub view: View,
    pub learners: [Learner; LEARNERS as usize],
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RunnerAction {
    Start(u32),
    /// The runner gives up on an attempt that has exited or is cut off.
    GiveUp(u32),
    /// It sends SIGTERM to a learner that the job no longer needs.
    Retire(u32),
    ReadHealth(u32),
    SendView(u32),
}

impl Runner {
    pub fn new(size: Size) -> Self {
        let learners = [Learner { attempt: 0, health: Health::Absent }; LEARNERS as usize];
        Self { size, view: next_view(&View::default(), size, &learners).unwrap(), learners }
    }
}

impl System {
    /// Returns the position in `nodes` of the attempt that the runner takes to be running.
    pub fn newest_node(&self, index: u32) -> Option<usize> {
        let attempt = self.runner.learners[index as usize].attempt;
        self.nodes.iter().position(|node| (node.index, node.attempt) == (index, attempt))
    }

    pub fn is_ready(&self, index: u32) -> bool {
        self.newest_node(index).is_some_and(|node| !self.nodes[node].is_cut_off && !self.nodes[node].is_leaving)
    }

    /// The runner does this whenever its knowledge changes.
    pub fn change_view(&mut self) {
        if let Some(view) = next_view(&self.runner.view, self.runner.size, &self.runner.learners) {
            self.audit.view_changed(&view, &self.runner.learners);
            self.runner.view = view;
        }
    }
}

impl RunnerAction {
    pub fn all() -> impl Iterator<Item = Self> {
        [Self::Start, Self::GiveUp, Self::Retire, Self::ReadHealth, Self::SendView]
            .into_iter()
            .flat_map(|kind| (0..LEARNERS).map(kind))
    }

    pub fn apply(self, scenario: &Scenario, system: &System) -> Option<System> {
        let (Self::Start(index)
        | Self::GiveUp(index)
        | Self::Retire(index)
        | Self::ReadHealth(index)
        | Self::SendView(index)) = self;
        let Runner { size, view, learners } = &system.runner;
        let Learner { attempt, health } = learners[index as usize];
        let reachable = system.newest_node(index).filter(|&node| !system.nodes[node].is_cut_off);
        let knowing = |learner| {
            let mut next = system.clone();
            next.runner.learners[index as usize] = learner;
            next
        };
        let mut next = match (self, reachable) {
            (Self::Start(_), _) if health == Health::Absent && index < size.replicas => {
                let mut next = knowing(Learner { attempt, health: Health::Unknown });
                next.nodes.push(Node::start(index, attempt, view.clone()));
                next.nodes.sort_by_key(|node| (node.index, node.attempt));
                next
            }
            (Self::GiveUp(_), None) if health != Health::Absent => {
                let mut next = knowing(Learner { attempt: attempt + 1, health: Health::Absent });
                next.audit.gave_up(index);
                next
            }
            (Self::ReadHealth(_), _) if health != Health::Absent => {
                let mut latest = reachable.map_or(Health::Unavailable, |node| system.nodes[node].health());
                if let (Health::Ready { state_view, .. }, true) = (&mut latest, scenario.has(Bug::TrustsAnyState)) {
                    *state_view = u32::MAX;
                }
                (latest != health).then(|| knowing(Learner { attempt, health: latest }))?
            }
            (Self::Retire(_), Some(node)) if index >= size.replicas.max(learners_to_keep(view, learners)) => {
                let mut next = system.clone();
                next.nodes[node].terminate();
                next
            }
            (Self::SendView(_), Some(node)) if system.nodes[node].participant.view().number < view.number => {
                let mut next = system.clone();
                next.nodes[node].participant.learn(view);
                next.nodes[node].settle();
                next
            }
            _ => return None,
        };
        next.change_view();
        Some(next)
    }
}
