//! The state of the whole model, its actions and its properties.

use rljob_membership::{fencing::Claim, view_change::Size};
use stateright::{Model, Property};

use crate::{
    audit::{self, Audit},
    faults::Fault,
    learner::{LearnerAction, Node, Weights},
    runner::{Runner, RunnerAction},
};

pub const LEARNERS: u32 = 3;
pub const NO_DEADLOCK: &str = "when nothing more can happen, all learners have trained together";

#[derive(Clone, Copy, Debug)]
pub struct Scenario {
    /// Whether the faults begin only once all learners share a state.
    pub starts_trained: bool,
    pub min_replicas: u32,
    pub faults: u8,
    /// The number of updates after which the job only waits.
    pub updates: usize,
    /// The kinds of action that may happen late. Actions of the other kinds happen as soon as they can.
    pub delays: &'static [Delay],
    pub bug: Option<Bug>,
}

/// Delaying all of these makes too many states for more than one fault. Faults, and the runner's noticing them, starts,
/// exits and the meetings of ranks may always be late.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Delay {
    /// The runner's hearing that a learner is ready, or has adopted a state.
    Readiness,
    Views,
    Heartbeats,
    /// A rank's completing a collective operation, which others may have completed already.
    Completions,
    /// The leader's writing a checkpoint.
    Checkpoints,
}

/// A mistake in the use of the crate, which the checker must find.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Bug {
    SkipsConfirmation,
    ReportsBeforeCommit,
    /// The runner takes any learner that is ready to have the newest state.
    TrustsAnyState,
    IgnoresClaims,
    /// A leader begins an epoch that another has just begun.
    SharesNewEpoch,
    /// A rank does not pass the leader's answers on while it is a member.
    StaysInEndedGeneration,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct System {
    pub runner: Runner,
    /// The learners' processes, by index and attempt. A process that was cut off may outlive its replacement.
    pub nodes: Vec<Node>,
    pub claims: Vec<Claim>,
    pub newest_checkpoint: Option<Weights>,
    pub faults_left: u8,
    pub audit: Audit,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    Runner(RunnerAction),
    /// It holds a position in `nodes`.
    Learner(usize, LearnerAction),
    Fault(Fault),
    EndPartition,
}

impl Scenario {
    pub fn has(&self, bug: Bug) -> bool {
        self.bug == Some(bug)
    }

    /// Returns every action other than a fault, whether or not it has an effect.
    fn normal_actions(system: &System) -> impl Iterator<Item = Action> + use<> {
        let of_node = |node| LearnerAction::ALL.map(|action| Action::Learner(node, action));
        RunnerAction::all()
            .map(Action::Runner)
            .chain((0..system.nodes.len()).flat_map(of_node))
            .chain([Action::EndPartition])
    }

    fn is_immediate(&self, system: &System, action: Action) -> bool {
        let kind = match action {
            Action::Runner(RunnerAction::ReadHealth(index)) if system.is_ready(index) => Delay::Readiness,
            Action::Runner(RunnerAction::SendView(_)) => Delay::Views,
            Action::Learner(_, LearnerAction::Heartbeat) => Delay::Heartbeats,
            Action::Learner(_, LearnerAction::Complete) => Delay::Completions,
            Action::Learner(node, LearnerAction::WriteCheckpoint) if !system.nodes[node].is_leaving => {
                Delay::Checkpoints
            }
            _ => return false,
        };
        !self.delays.contains(&kind)
    }

    /// Returns `None` if the action is impossible, or changes nothing.
    fn apply(&self, system: &System, action: Action) -> Option<System> {
        let next = match action {
            Action::Runner(action) => action.apply(self, system),
            Action::Learner(node, action) => action.apply(self, system, node),
            Action::Fault(fault) => fault.apply(self, system),
            Action::EndPartition => system.nodes.iter().any(|node| node.is_cut_off).then(|| {
                let mut next = system.clone();
                next.nodes.iter_mut().for_each(|node| node.is_cut_off = false);
                next
            }),
        };
        next.filter(|next| next != system)
    }

    fn step(&self, system: &System) -> Option<System> {
        Self::normal_actions(system).find_map(|action| self.apply(system, action))
    }
}

impl Model for Scenario {
    type State = System;
    type Action = Action;

    fn init_states(&self) -> Vec<System> {
        let mut system = System {
            runner: Runner::new(Size { replicas: LEARNERS, min_replicas: self.min_replicas }),
            nodes: Vec::new(),
            claims: Vec::new(),
            newest_checkpoint: None,
            faults_left: self.faults,
            audit: Audit::default(),
        };
        while self.starts_trained
            && let Some(next) = (Self { updates: 0, ..*self }).step(&system)
        {
            system = next;
        }
        vec![system]
    }

    fn actions(&self, system: &System, actions: &mut Vec<Action>) {
        actions.extend(Self::normal_actions(system).filter(|&action| !self.is_immediate(system, action)));
        actions.extend(Fault::all().filter(|_| system.faults_left > 0).map(Action::Fault));
    }

    fn next_state(&self, system: &System, action: Action) -> Option<System> {
        let mut system = self.apply(system, action)?;
        loop {
            let mut immediate = Self::normal_actions(&system).filter(|&action| self.is_immediate(&system, action));
            let Some(next) = immediate.find_map(|action| self.apply(&system, action)) else { break };
            drop(immediate);
            system = next;
        }
        Some(system)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        let mut properties = vec![
            Property::<Self>::always(audit::NO_UPDATE_LOST, |_, system| !system.audit.has_lost_update),
            Property::<Self>::always(audit::NO_PARTIAL_SUM, |_, system| !system.audit.has_kept_partial_sum),
            Property::<Self>::always(audit::ONE_WRITER, |_, system| !system.audit.has_two_writers),
            Property::<Self>::always(audit::ONE_GROUP, |_, system| !system.audit.has_two_groups),
            // Views, attempts and rounds only rise, so every run of the finite model comes to such a state.
            Property::<Self>::always(NO_DEADLOCK, |scenario, system| {
                let view = &system.runner.view;
                let is_done = |node: &Node| node.has_trained(view, scenario.updates);
                let trained = system.nodes.iter().filter(|node| is_done(node)).map(|node| node.index);
                trained.eq(0..system.runner.size.replicas) || scenario.step(system).is_some()
            }),
            Property::<Self>::sometimes("learners train on without learner 0", |_, system| {
                system.audit.updated_without_learner_0
            }),
        ];
        if self.faults > 1 && self.min_replicas == 1 {
            properties.push(Property::<Self>::sometimes(
                "a replaced learner trains beside a later epoch",
                |_, system| {
                    let latest = system.claims.iter().map(|claim| claim.epoch).max();
                    let is_old = |node: &Node| node.kept.as_ref().is_some_and(|kept| Some(kept.epoch) < latest);
                    system.nodes.iter().any(|node| is_old(node) && node.participant.generation().is_some())
                },
            ));
        }
        properties
    }
}
