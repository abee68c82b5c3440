//! How the ranks of a view form a generation of the collective.
//!
//! Each rank is a [`Participant`], and sends heartbeats to the [`Coordinator`] on the view's leader. A generation forms once
//! all ranks of the view are waiting for one. It ends when a rank leaves it, or learns of a later view. Ranks never time
//! each other out: the runner decides that a learner is lost.

use std::sync::Arc;

use crate::View;

/// One collective. Later generations compare greater.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Generation {
    pub view: u32,
    /// Counts the generations of the view from 1.
    pub round: u32,
}

impl From<Generation> for u64 {
    fn from(Generation { view, round }: Generation) -> Self {
        (u64::from(view) << 32) + u64::from(round)
    }
}

impl From<u64> for Generation {
    fn from(number: u64) -> Self {
        Self { view: (number >> 32) as u32, round: number as u32 }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Phase {
    /// The rank has left its last generation, and is not yet ready for the next.
    Left,
    Waiting,
    Member,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Heartbeat {
    pub view: u32,
    /// The rank's number in that view.
    pub rank: u32,
    pub phase: Phase,
    /// The last generation that the rank has joined.
    pub generation: Generation,
}

/// One rank's knowledge of views and generations.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Participant {
    learner: u32,
    attempt: u32,
    local_rank: u32,
    ranks_per_learner: u32,
    view: Arc<View>,
    /// The highest number that a view is known to have. It is above that of `view` if storage has shown a later one.
    latest_view: u32,
    phase: Phase,
    generation: Generation,
}

impl Participant {
    /// `view` is the one that the learner was started with.
    pub fn new(learner: u32, attempt: u32, local_rank: u32, ranks_per_learner: u32, view: View) -> Self {
        let (latest_view, phase, generation) = (view.number, Phase::Left, Generation::default());
        Self { learner, attempt, local_rank, ranks_per_learner, view: view.into(), latest_view, phase, generation }
    }

    pub fn view(&self) -> &Arc<View> {
        &self.view
    }

    /// Adopts `view` if it is later than the known one.
    pub fn learn(&mut self, view: &View) {
        if view.number > self.view.number {
            self.view = view.clone().into();
            self.hear_of(view.number);
            self.form_alone();
        }
    }

    /// Notes that a view with this number exists, which ends any generation of an earlier one.
    pub fn hear_of(&mut self, view: u32) {
        self.latest_view = self.latest_view.max(view);
        if self.phase == Phase::Member && self.generation.view < self.latest_view {
            self.phase = Phase::Left;
        }
    }

    pub fn is_replaced(&self) -> bool {
        self.view.attempt(self.learner) > self.attempt
    }

    /// Returns the rank's number, if its learner is a member of the latest view.
    pub fn rank(&self) -> Option<u32> {
        let is_member = self.view.number == self.latest_view && self.view.includes(self.learner, self.attempt);
        let position = self.view.position(self.learner).filter(|_| is_member)?;
        Some(position * self.ranks_per_learner + self.local_rank)
    }

    /// Returns whether this is rank 0 of the latest view.
    pub fn leads(&self) -> bool {
        self.rank() == Some(0)
    }

    pub fn world_size(&self) -> u32 {
        self.view.size() * self.ranks_per_learner
    }

    /// Returns the heartbeat for the view's leader. A rank that is left out or alone sends none.
    pub fn heartbeat(&self) -> Option<Heartbeat> {
        let rank = self.rank().filter(|_| self.world_size() > 1)?;
        Some(Heartbeat { view: self.view.number, rank, phase: self.phase, generation: self.generation })
    }

    /// Applies the leader's answer to the last heartbeat, which is its current generation.
    pub fn observe(&mut self, current: Option<Generation>) {
        match (self.phase, current) {
            (Phase::Waiting, Some(next)) if next > self.generation && next.view == self.view.number => self.join(next),
            (Phase::Member, _) if current != Some(self.generation) => self.leave(),
            _ => {}
        }
    }

    /// Leaves the current generation, if any, and asks for the next.
    pub fn wait(&mut self) {
        self.phase = Phase::Waiting;
        self.form_alone();
    }

    pub fn leave(&mut self) {
        self.phase = Phase::Left;
    }

    fn form_alone(&mut self) {
        if self.phase == Phase::Waiting && self.world_size() == 1 {
            let earlier_rounds = if self.generation.view == self.view.number { self.generation.round } else { 0 };
            self.join(Generation { view: self.view.number, round: earlier_rounds + 1 });
        }
    }

    fn join(&mut self, generation: Generation) {
        if self.rank().is_some() {
            (self.phase, self.generation) = (Phase::Member, generation);
        }
    }

    pub fn phase(&self) -> Phase {
        self.phase
    }

    /// Returns the generation that the rank is a member of, unless it is known to have ended.
    pub fn generation(&self) -> Option<Generation> {
        (self.phase == Phase::Member).then_some(self.generation)
    }
}

/// Forms the generations of the views that its learner leads.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Coordinator {
    /// The last generation of the view that is coordinated. Its round is 0 until one has formed.
    last: Generation,
    is_open: bool,
    /// Whether each rank is waiting for the next generation. It is empty unless the learner leads the view.
    waiting: Vec<bool>,
}

impl Coordinator {
    /// Moves on to the view that `host`, the first rank of its own learner, knows. Returns whether that view is new.
    pub fn follow(&mut self, host: &Participant) -> bool {
        let is_new = host.view.number != self.last.view;
        if is_new {
            let waiting = vec![false; if host.leads() { host.world_size() as usize } else { 0 }];
            *self = Self { last: Generation { view: host.view.number, round: 0 }, is_open: false, waiting };
        }
        is_new
    }

    /// Applies a heartbeat, which may end the current generation or form the next. Returns false, and does nothing, if the
    /// heartbeat is not from a rank of the view that is coordinated.
    pub fn record(&mut self, Heartbeat { view, rank, phase, generation }: Heartbeat) -> bool {
        if view != self.last.view || rank as usize >= self.waiting.len() {
            return false;
        }
        // A rank that names an earlier generation has not seen this one yet.
        if phase != Phase::Member && generation >= self.last {
            self.is_open = false;
        }
        self.waiting[rank as usize] = phase == Phase::Waiting && !self.is_open;
        if self.waiting.iter().all(|&is_waiting| is_waiting) {
            self.waiting.fill(false);
            self.last.round += 1;
            self.is_open = true;
        }
        true
    }

    pub fn generation(&self) -> Option<Generation> {
        self.is_open.then_some(self.last)
    }

    /// Returns whether each rank of the view is waiting for the next generation.
    pub fn waiting(&self) -> &[bool] {
        &self.waiting
    }
}
