//! One rank's life: a term in each generation of the job's collective, until a limit is reached.
//!
//! ```text
//! await the others ─► connect ─► adopt the newest state, and meet an actor ──► vote, update, vote, ... ─► finish
//!        ▲                                                                               │
//!        └───────────── a peer is lost: keep the last confirmed state ───────────────────┘
//! ```

mod checks;
mod contest;
mod join;
mod muster;
mod origin;
mod progress;
mod resuming;
mod seat;
mod stop;
mod trial;
mod updates;
mod vote;

use std::{cell::OnceCell, sync::Arc, thread, time::Duration};

use rljob_agent::AgentError;
use rljob_config::{
    outcome::Outcome,
    wait::Stage,
    worker::{Device, RankPlan},
};
use rljob_core::space::Spaces;
use rljob_torch::{
    check_gpu,
    device::{Work, take_stream},
};

use self::{
    join::Timed,
    muster::Kept,
    seat::{Seat, Term},
    vote::Ballot,
};
use crate::{
    Learner, LearnerError, LearnerStatus,
    feed::Supply,
    keeper::{Keeper, Offers},
    rpc::lobby,
    torch_device,
};

/// How long a rank waits for data between votes.
const TICK: Duration = Duration::from_millis(250);
/// How often in a row the same learners may fail to get as far as training, before one with no state gives up.
const MAX_FALSE_STARTS: u32 = 5;

pub struct Rank {
    learner: Learner,
    plan: RankPlan,
    board: Arc<LearnerStatus>,
    seat: Arc<Seat>,
    /// A learner's first rank has one, if the job has a use for it.
    keeper: Option<Arc<Keeper>>,
    offers: Offers,
    /// What this rank's trial update found.
    micro_batch: OnceCell<Option<u32>>,
    /// The state after the last update that all ranks confirmed.
    kept: Option<Kept>,
    /// The restarts in the last generation, and how many in a row with those have ended before training.
    false_starts: (u64, u32),
    /// Each learner's attempt, when this rank last shared a state with it.
    trusted: Vec<u32>,
}

impl Rank {
    /// `place` is among the learner's ranks. Call it inside the runtime.
    pub fn new(
        learner: &Learner,
        place: usize,
        board: Arc<LearnerStatus>,
        keeper: Option<Arc<Keeper>>,
    ) -> Result<Self, LearnerError> {
        let plan = learner.plan.ranks[place].clone();
        let door = (place == 0 && learner.learners.len() > 1).then(|| checks::open_door(learner.address)).transpose();
        let door = door.map_err(|error| LearnerError::system("listen for other learners", error))?;
        let seat = Seat::take(learner, plan.rank, door.map(|it| it.to_string()).unwrap_or_default(), board.clone());
        Ok(Self {
            seat: seat.map_err(|error| LearnerError::system("find learner 0", error))?,
            keeper,
            offers: Offers::default(),
            learner: learner.clone(),
            plan,
            board,
            micro_batch: OnceCell::new(),
            kept: None,
            false_starts: (0, 0),
            trusted: vec![0; learner.learners.len()],
        })
    }

    fn leads(&self) -> bool {
        self.learner.plan.ranks[0].rank == self.plan.rank
    }

    pub fn train(mut self, mut supply: impl Supply) -> Result<Outcome, LearnerError> {
        take_stream(torch_device(self.plan.device), Work::Training).map_err(AgentError::from)?;
        let error = loop {
            let error = match self.serve_term(&mut supply) {
                Ok(outcome) => return Ok(outcome),
                Err(error) => error,
            };
            self.seat.leave();
            self.board.pause();
            // A failed GPU first shows as a failed collective, which no new group would mend.
            if let Device::Cuda(index) = self.plan.device {
                check_gpu(index)?;
            }
            match self.board.check_standing().err().unwrap_or(error) {
                error @ (LearnerError::PeerLost(_) | LearnerError::LockstepActorLost(_))
                    if self.kept.is_some() || self.false_starts.1 < MAX_FALSE_STARTS =>
                {
                    tracing::warn!(rank = self.plan.rank, "re-forming: {error}");
                    thread::sleep(TICK * self.false_starts.1.saturating_sub(1).min(MAX_FALSE_STARTS));
                }
                error => break error,
            }
        };
        if let Some((keeper, kept)) = self.keeper.zip(self.kept).filter(|_| error.spares_the_state()) {
            keeper.save_before_leaving(kept.draft(&self.board));
        }
        Err(error)
    }

    fn serve_term(&mut self, supply: &mut impl Supply) -> Result<Outcome, LearnerError> {
        let term = Arc::new(self.await_others()?);
        let (restarts, (before, count)) = (lobby::restarts(term.generation), self.false_starts);
        self.false_starts = (restarts, if restarts == before { count + 1 } else { 1 });
        let mut ranks = self.connect(&term, self.kept.is_some())?;
        // The other ranks hear of a failure before the group is aborted, which can take a while.
        self.train_in(&term, supply, &mut ranks).inspect_err(|_| self.seat.leave())
    }

    fn train_in(
        &mut self,
        term: &Arc<Term>,
        supply: &mut impl Supply,
        ranks: &mut Timed,
    ) -> Result<Outcome, LearnerError> {
        supply.begin(term.generation, term.clone());
        let restarts = lobby::restarts(term.generation);
        let held = self.held_spaces(ranks)?;
        let stored = self.find_origin(held.is_some(), ranks)?;
        let mut training = match held {
            // The state is copied at once: actors may be long in coming, and its holder may not last.
            Some(held) => {
                let training = self.muster(held, stored, restarts, ranks)?;
                self.kept = Some(training.keep()?);
                let (seen, held) = (self.learn_spaces(supply, ranks)?, &training.spaces);
                if seen != *held {
                    let message = format!("the actors have {seen}, but the job has trained on {held}, or other bounds");
                    return Err(AgentError::Model(message).into());
                }
                training
            }
            None => {
                let spaces = self.learn_spaces(supply, ranks)?;
                self.muster(spaces, stored, restarts, ranks)?
            }
        };
        training.tracker.agent_names.clone_from(&self.board.notes().digest.agent_names);
        self.trusted.clone_from(&term.attempts);
        self.false_starts.1 = 0;
        self.run(training, supply, ranks)
    }

    /// Every rank must call it in turn, and one that waits for anything else at least every few ticks.
    fn vote(&self, ballot: Ballot, ranks: &mut Timed) -> Result<Ballot, LearnerError> {
        self.board.check_standing()?;
        self.board.set_busy(true);
        Ok(ballot.count(self.learner.settings.environment.info_keys().len(), ranks)?)
    }

    /// Whether all ranks are ready.
    fn agree(&self, ready: bool, ranks: &mut Timed) -> Result<bool, LearnerError> {
        Ok(self.vote(Ballot { unready: (!ready).into(), ..Ballot::default() }, ranks)?.unready == 0)
    }

    fn learn_spaces(&self, supply: &mut impl Supply, ranks: &mut Timed) -> Result<Spaces, LearnerError> {
        let mut spaces = None;
        loop {
            if spaces.is_none() {
                spaces = supply.spaces(TICK)?;
            }
            let everywhere = self.agree(spaces.is_some(), ranks)?;
            match spaces {
                Some(spaces) if everywhere => return Ok(spaces),
                Some(_) => self.board.wait_for(Stage::AllReduce, "an actor to reach every learner".into(), None),
                None => self.board.wait_for(Stage::Actors, "an actor to connect".into(), None),
            }
        }
    }
}
