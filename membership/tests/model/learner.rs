//! A learner with one rank. It calls the crate in the order in which `trainer/learner` does.

use rljob_membership::{
    View,
    fencing::{Claim, Judge, Verdict},
    rendezvous::{Coordinator, Generation, Participant, Phase},
    replication::{Offer, Source, UpdateStage, is_newer_than_stored},
    view_change::Health,
};

use crate::system::{Bug, Scenario, System};

/// The job has one UID, and an empty one is the quickest to copy.
const UID: &str = "";
/// Stands for the update from an all-reduce that a peer aborted.
pub const PARTIAL_SUM: Generation = Generation { view: 0, round: 0 };

/// A training state. Each update is named by the generation that made it, so two histories that fork are unequal.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Weights {
    pub epoch: u32,
    pub updates: Vec<Generation>,
}

impl Weights {
    fn position(&self) -> (u32, u64) {
        (self.epoch, self.updates.len() as u64)
    }
}

/// The collective operation that a rank is in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
enum Operation {
    #[default]
    SyncState,
    SyncStep,
    AllReduce,
    Confirm,
}

/// What a rank loses when its generation ends.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
struct Training {
    generation: Option<Generation>,
    operation: Operation,
    /// Whether all ranks have entered the operation. It may then complete here, whatever becomes of the others.
    may_complete: bool,
    weights: Weights,
    stage: UpdateStage,
    /// A new epoch that the leader has chosen, and has yet to claim.
    claim: Option<Claim>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Node {
    pub index: u32,
    pub attempt: u32,
    pub is_cut_off: bool,
    pub is_leaving: bool,
    pub participant: Participant,
    coordinator: Coordinator,
    pub kept: Option<Weights>,
    state_view: u32,
    training: Training,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LearnerAction {
    Heartbeat,
    /// All ranks of the generation that this learner leads have entered their next operation.
    Meet,
    Complete,
    CompleteWithPartialSum,
    WriteCheckpoint,
    Exit,
}

impl Node {
    pub fn start(index: u32, attempt: u32, view: View) -> Self {
        let mut node = Self {
            index,
            attempt,
            is_cut_off: false,
            is_leaving: false,
            participant: Participant::new(index, attempt, 0, 1, view),
            coordinator: Coordinator::default(),
            kept: None,
            state_view: 0,
            training: Training::default(),
        };
        node.settle();
        node
    }

    pub fn terminate(&mut self) {
        self.is_leaving = true;
        self.participant.leave();
        self.settle();
    }

    /// Does what a rank does by itself once its generation has begun or ended.
    pub fn settle(&mut self) {
        if self.participant.phase() == Phase::Left && !self.is_leaving {
            self.participant.wait();
        }
        self.coordinator.follow(&self.participant);
        if self.training.generation != self.participant.generation() {
            self.training = Training { generation: self.participant.generation(), ..Training::default() };
        }
    }

    pub fn health(&self) -> Health {
        if self.is_leaving {
            Health::Unavailable
        } else {
            Health::Ready { state_view: self.state_view, has_waited: true }
        }
    }

    pub fn has_trained(&self, view: &View, updates: usize) -> bool {
        let Training { generation, stage, weights, .. } = &self.training;
        generation.is_some_and(|it| it.view == view.number) && stage.may_report() && weights.updates.len() == updates
    }
}

impl LearnerAction {
    pub const ALL: [Self; 6] =
        [Self::Heartbeat, Self::Meet, Self::Complete, Self::CompleteWithPartialSum, Self::WriteCheckpoint, Self::Exit];

    pub fn apply(self, scenario: &Scenario, system: &System, at: usize) -> Option<System> {
        let node = &system.nodes[at];
        match self {
            Self::Heartbeat => system.heartbeat(scenario, at),
            Self::Meet => system.meet(scenario, at),
            Self::Complete if node.training.may_complete => {
                Some(system.complete(scenario, at, node.training.generation?))
            }
            Self::CompleteWithPartialSum if node.training.operation == Operation::AllReduce => {
                let peers = system.nodes.iter().filter(|other| other.training.generation == node.training.generation);
                let has_aborted_peer = (peers.count() as u32) < node.participant.world_size();
                has_aborted_peer.then(|| system.complete(scenario, at, PARTIAL_SUM))
            }
            Self::WriteCheckpoint => system.write_checkpoint(scenario, at),
            Self::Exit if node.is_leaving || node.participant.is_replaced() => {
                let mut next = system.clone();
                next.nodes.remove(at);
                Some(next)
            }
            _ => None,
        }
    }
}

impl System {
    /// Returns the positions of all members of a node's generation, if all are still in it and the node can reach them.
    fn group_of(&self, at: usize) -> Option<Vec<usize>> {
        let node = &self.nodes[at];
        let is_peer =
            |other: &Node| (other.training.generation, other.is_cut_off) == (node.training.generation, node.is_cut_off);
        let group: Vec<_> = (0..self.nodes.len()).filter(|&other| is_peer(&self.nodes[other])).collect();
        node.training.generation.and(Some(group)).filter(|group| group.len() as u32 == node.participant.world_size())
    }

    /// A heartbeat and its answer each carry the sender's view.
    fn heartbeat(&self, scenario: &Scenario, at: usize) -> Option<Self> {
        let sender = &self.nodes[at];
        let (heartbeat, view) = (sender.participant.heartbeat()?, sender.participant.view());
        let host = self
            .nodes
            .iter()
            .rposition(|node| Some(node.index) == view.leader() && node.is_cut_off == sender.is_cut_off)?;
        let mut next = self.clone();
        let leader = &mut next.nodes[host];
        leader.participant.learn(view);
        leader.settle();
        leader.coordinator.record(heartbeat);
        let (view, generation) = (leader.participant.view().clone(), leader.coordinator.generation());
        let sender = &mut next.nodes[at];
        sender.participant.learn(&view);
        if !scenario.has(Bug::StaysInEndedGeneration) || sender.participant.phase() != Phase::Member {
            sender.participant.observe(generation);
        }
        sender.settle();
        Some(next)
    }

    fn meet(&self, scenario: &Scenario, at: usize) -> Option<Self> {
        let leader = &self.nodes[at];
        let Training { operation, weights, .. } = &leader.training;
        let is_in_it = |&member: &usize| {
            let training = &self.nodes[member].training;
            training.operation == *operation && !training.may_complete
        };
        let is_finished = *operation == Operation::AllReduce && weights.updates.len() >= scenario.updates;
        let group = (leader.participant.leads() && !is_finished).then(|| self.group_of(at))??;
        let mut next = group.iter().all(is_in_it).then(|| self.clone())?;
        let weights = match operation {
            Operation::SyncState => match next.find_state(scenario, at, &group) {
                Some(weights) => Some(weights),
                None => return Some(next),
            },
            _ => None,
        };
        if *operation == Operation::AllReduce {
            next.audit.trained(leader.training.weights.epoch, leader.participant.view());
        }
        for member in group {
            let training = &mut next.nodes[member].training;
            training.may_complete = true;
            weights.iter().for_each(|weights| training.weights = weights.clone());
        }
        Some(next)
    }

    /// Returns the state that the group starts from. Beginning an epoch takes two calls, so that others can act in between.
    fn find_state(&mut self, scenario: &Scenario, at: usize, group: &[usize]) -> Option<Weights> {
        let view = self.nodes[at].participant.view().clone();
        let offer = |&member: &usize| {
            let Node { index, kept, state_view, .. } = &self.nodes[member];
            Some(Offer::new(&view, *index, *state_view, kept.as_ref()?.position().1))
        };
        let source = Source::choose(&group.iter().map(offer).collect::<Vec<_>>());
        let offered = source.rank().and_then(|rank| self.nodes[group[rank]].kept.clone());
        if let Source::Current(_) = source {
            return offered;
        }
        let Some(claim) = self.nodes[at].training.claim.take() else {
            let stored = self.newest_checkpoint.as_ref().map(Weights::position);
            let newer = offered.filter(|offered| is_newer_than_stored(offered.position(), stored));
            let training = &mut self.nodes[at].training;
            training.weights = newer.or(self.newest_checkpoint.clone()).unwrap_or_default();
            training.claim = Some(Claim::for_new_epoch(UID, view.number, &self.claims, stored.map(|(epoch, _)| epoch)));
            return None;
        };
        let weights = Weights { epoch: claim.epoch, ..self.nodes[at].training.weights.clone() };
        let judge = if scenario.has(Bug::SharesNewEpoch) { Claim::judge } else { Claim::judge_new_epoch };
        self.authorize(at, judge, claim).then_some(weights)
    }

    fn authorize(&mut self, at: usize, judge: Judge, claim: Claim) -> bool {
        if judge(&claim, &self.claims) == Verdict::Unclaimed {
            self.claims.retain(|other| !claim.replaces(other));
            self.claims.push(claim.clone());
        }
        let verdict = judge(&claim, &self.claims);
        if let Verdict::Fenced { view, .. } = verdict {
            self.nodes[at].participant.hear_of(view);
            self.nodes[at].settle();
        }
        verdict == Verdict::Allowed
    }

    /// Completes a node's operation. An all-reduce gives the update named `sum`.
    fn complete(&self, scenario: &Scenario, at: usize, sum: Generation) -> Self {
        let mut next = self.clone();
        let Node { index, attempt, kept, state_view, training, .. } = &mut next.nodes[at];
        training.may_complete = false;
        training.operation = match training.operation {
            Operation::SyncState => {
                *state_view = sum.view;
                let view = &self.runner.view;
                if view.includes(*index, *attempt) && view.is_current(*index, *state_view) {
                    next.audit.adopted(*index, &training.weights);
                }
                Operation::SyncStep
            }
            Operation::SyncStep => {
                training.stage.commit();
                Operation::AllReduce
            }
            Operation::AllReduce => {
                training.stage.apply();
                training.weights.updates.push(sum);
                if scenario.has(Bug::SkipsConfirmation) {
                    training.stage.confirm();
                }
                Operation::Confirm
            }
            Operation::Confirm => {
                training.stage.confirm();
                Operation::SyncStep
            }
        };
        if training.stage.may_keep() {
            next.audit.kept(kept.insert(training.weights.clone()));
        }
        let Training { stage, weights, .. } = training.clone();
        let reports = if scenario.has(Bug::ReportsBeforeCommit) { stage.may_keep() } else { stage.may_report() };
        if reports && self.newest_node(*index) == Some(at) {
            let is_newest = |node: &&Node| node.attempt == self.runner.learners[node.index as usize].attempt;
            next.audit.reported(&weights, next.nodes.iter().filter(is_newest));
        }
        next
    }

    /// The leader writes during training, and any learner does before it exits.
    fn write_checkpoint(&self, scenario: &Scenario, at: usize) -> Option<Self> {
        let node = &self.nodes[at];
        let writes = node.is_leaving || (node.participant.leads() && node.training.stage.may_report());
        let weights = node.kept.as_ref().filter(|_| writes)?;
        let mut next = self.clone();
        let claim = Claim { epoch: weights.epoch, view: node.state_view, uid: UID.into() };
        if scenario.has(Bug::IgnoresClaims) || next.authorize(at, Claim::judge, claim) {
            next.audit.wrote(node.state_view);
            if Some(weights.position()) > self.newest_checkpoint.as_ref().map(Weights::position) {
                next.newest_checkpoint = Some(weights.clone());
            }
        }
        Some(next)
    }
}
