//! One rank's life: join the others, learn the spaces, then vote and update until a limit is reached.
//!
//! No rank enters an update until all have their share of the batch. One that has none says so in a vote a few
//! times a second, so a job without actors still reports progress and stops on time, and no collective times out.

mod checks;
mod join;
mod progress;
mod stop;
mod trial;
mod vote;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use rljob_agent::{Agent, AgentError};
use rljob_core::space::Spaces;
use rljob_crds::{
    outcome::Outcome,
    worker::{Device, RankPlan},
};
use rljob_torch::{
    Collective,
    device::{Work, take_stream},
};

use self::{
    join::Timed,
    progress::{Times, Tracker},
    stop::Limit,
    vote::Ballot,
};
use crate::{
    Board, Learner, LearnerError,
    feed::{Batch, Feed, Supply},
    rpc::rendezvous,
    torch_device,
};

/// How long a rank waits for data between votes.
const TICK: Duration = Duration::from_millis(250);
/// After this many seconds without an update, the status says what is missing.
const QUIET: f64 = 3.;
const UPDATES_BETWEEN_CHECKSUMS: u64 = 50;
const MAX_SKIPPED_IN_A_ROW: u32 = 20;
/// Below this many parameters, a second thread costs more than it gives.
const SMALL_MODEL: usize = 200_000;

pub struct Rank {
    learner: Learner,
    plan: RankPlan,
    board: Arc<Board>,
    store: Arc<rendezvous::Client>,
}

impl Rank {
    /// `place` is among the learner's ranks. Call it inside the runtime.
    pub fn new(learner: &Learner, place: usize, board: Arc<Board>) -> Result<Self, LearnerError> {
        let connection = learner.token.connect(&learner.learners[0]);
        let store = rendezvous::Client::new(connection.map_err(|error| LearnerError::system("find learner 0", error))?);
        Ok(Self { learner: learner.clone(), plan: learner.plan.ranks[place].clone(), board, store: Arc::new(store) })
    }

    pub fn train<S: Supply>(self, mut supply: S) -> Result<Outcome, LearnerError> {
        take_stream(torch_device(self.plan.device), Work::Training).map_err(AgentError::from)?;
        let mut ranks = self.join()?;
        let spaces = self.learn_spaces(&mut supply, &mut ranks)?;
        let mut agent = self.build(&spaces, &mut ranks)?;
        agent.synchronise(&mut ranks)?;

        let training = &self.learner.settings.training;
        let mut tracker = Tracker::new(training.max_policy_lag == 0, self.learner.learners.len());
        supply.publish(tracker.position(), &mut agent)?;
        let start = Instant::now();
        let limit = self.update_until_done(&mut supply, &mut ranks, &mut agent, &mut tracker, start)?;

        let progress = tracker.overall(start.elapsed().as_secs_f64());
        let mut weight_checksums = compare_weights(&mut agent, &mut ranks, progress.updates)?;
        weight_checksums.truncate(self.learner.plan.ranks.len());
        ranks.part();
        let outcome = Outcome { weight_checksums, ..limit.outcome(&progress) };
        self.board.notes().progress = Some(progress);
        Ok(outcome)
    }

    fn wait_for(&self, what: Option<String>) {
        let waiting = what.map(|what| format!("waiting for {what}"));
        let mut notes = self.board.notes();
        if notes.waiting != waiting {
            waiting.iter().for_each(|waiting| tracing::info!("{waiting}"));
            notes.waiting = waiting;
        }
    }

    fn learn_spaces(&self, supply: &mut impl Supply, ranks: &mut Timed) -> Result<Spaces, LearnerError> {
        let mut spaces = None;
        loop {
            if spaces.is_none()
                && let Some(Feed::Spaces(known)) = supply.next(TICK)?
            {
                spaces = Some(known);
            }
            let tally = Ballot { unready: spaces.is_none().into(), ..Ballot::default() }.count(ranks)?;
            if let Some(spaces) = spaces.take_if(|_| tally.unready == 0) {
                return Ok(spaces);
            }
            self.wait_for(Some(
                if spaces.is_none() { "an actor to connect" } else { "an actor to reach every learner" }.into(),
            ));
        }
    }

    fn build(&self, spaces: &Spaces, ranks: &mut Timed) -> Result<Agent, LearnerError> {
        tch::set_num_threads(1);
        self.wait_for(Some("a trial update".into()));
        let mut settings = self.learner.settings.clone();
        if let Some(steps) = self.agree_on_micro_batch(spaces, ranks)? {
            tracing::warn!("a rank ran out of memory in the trial update, so training.microBatchSize is now {steps}");
            (settings.training.micro_batch_size, self.board.notes().micro_batch_size) = (Some(steps), Some(steps));
        }
        let agent = Agent::new(&settings, spaces, torch_device(self.plan.device))?;
        // The allowance follows the cgroup's quota. One core is left for serving actors.
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let parallel = self.plan.device == Device::Cpu && agent.parameters() >= SMALL_MODEL;
        let threads = if parallel { ((cores - 1) / self.learner.plan.ranks_on_host as usize).max(1) } else { 1 };
        tch::set_num_threads(threads as i32);
        tracing::info!(parameters = agent.parameters(), cores, threads, "training on {spaces}");
        self.board.notes().parameters = Some(agent.parameters() as u64);
        Ok(agent)
    }

    fn update_until_done<S: Supply>(
        &self,
        supply: &mut S,
        ranks: &mut Timed,
        agent: &mut Agent,
        tracker: &mut Tracker,
        start: Instant,
    ) -> Result<Limit, LearnerError> {
        let seconds = || start.elapsed().as_secs_f64();
        let (mut held, mut times, mut skipped_in_a_row) = (None::<Batch>, Times::default(), 0);
        loop {
            let progress = tracker.recent(seconds());
            let stop = Limit::reached(&self.board.notes().limits, &progress).filter(|_| S::LEADS);
            self.board.notes().progress = Some(progress);

            let began = seconds();
            let patience = if stop.is_some() { Duration::ZERO } else { TICK };
            if held.is_none()
                && let Some(Feed::Batch(batch)) = supply.next(patience)?
            {
                held = Some(batch);
            }
            (times.waiting, times.inferring) = (seconds() - began, self.board.take_inference().as_secs_f64());

            let returns = held.as_ref().map(Batch::returns).unwrap_or_default();
            let (steps, total_lag) = held.as_ref().map_or((0, 0), |batch| batch.steps_and_lag(tracker.updates()));
            let ballot = Ballot {
                unready: held.is_none().into(),
                stop,
                times: if S::LEADS { times } else { Times::default() },
                steps,
                total_lag,
                episodes: returns.len() as u64,
                returns,
            };
            let tally = ballot.count(ranks)?;
            times = Times { voting: ranks.take_seconds(), ..Times::default() };
            tracker.spent(tally.times);
            if let Some(limit) = tally.stop {
                return Ok(limit);
            }
            let Some(batch) = held.take_if(|_| tally.unready == 0) else {
                self.wait_for((seconds() - tracker.updated_at() > QUIET).then(|| self.missing_data(held.is_some())));
                continue;
            };
            self.wait_for(None);

            let began = seconds();
            let position = tracker.position();
            let update = match &batch {
                Batch::Unrolls(unrolls) => agent.update(unrolls, self.plan.first_unroll as usize, position, ranks),
                Batch::Gradient { gradient, .. } => agent.apply(gradient, position),
            }?;
            tracker.trained(&tally, update.skipped.is_some(), seconds());
            supply.publish(tracker.position(), agent)?;
            self.board.notes().metrics = update.metrics;

            skipped_in_a_row = if update.skipped.is_some() { skipped_in_a_row + 1 } else { 0 };
            if let Some(cause) = update.skipped.filter(|_| skipped_in_a_row >= MAX_SKIPPED_IN_A_ROW) {
                self.board.notes().progress = Some(tracker.overall(seconds()));
                return Err(LearnerError::NonFinite { count: skipped_in_a_row, cause });
            }
            if ranks.size() > 1 && tracker.updates().is_multiple_of(UPDATES_BETWEEN_CHECKSUMS) {
                compare_weights(agent, ranks, tracker.updates())?;
            }
            times.reducing = ranks.take_seconds();
            times.training = seconds() - began - times.reducing;
        }
    }

    fn missing_data(&self, elsewhere: bool) -> String {
        match self.board.notes().actors {
            _ if elsewhere => "another learner's share of the batch".into(),
            0 => "an actor to connect".into(),
            actors => format!("a batch from {actors} connected actors"),
        }
    }
}

/// Every rank's checksum, if they are all equal.
fn compare_weights(agent: &mut Agent, ranks: &mut dyn Collective, updates: u64) -> Result<Vec<String>, LearnerError> {
    let checksums = vote::gather_checksums(agent.checksum()?, ranks)?;
    if checksums.iter().all(|checksum| *checksum == checksums[0]) {
        return Ok(checksums);
    }
    ranks.part();
    Err(LearnerError::Diverged { updates, checksums })
}
