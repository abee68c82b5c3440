//! Gives every rank of a new generation the same state: that of the highest update that any has completed or, if
//! none has a state, that of its [origin](super::origin).

use std::time::{Duration, Instant};

use bytes::Bytes;
use rljob_agent::{Agent, Engine, State};
use rljob_checkpoint::{Checkpoint, Counters, Files};
use rljob_config::{wait::Stage, worker::Device};
use rljob_core::space::{ACTION_MASK, Leaf, Space, Spaces};
use rljob_torch::Collective;

use super::{Rank, join::Timed, origin::Stored, progress::Tracker};
use crate::{
    LearnerError, LearnerStatus,
    keeper::{self, Draft},
    torch_device,
};

/// Below this many parameters, a second thread costs more than it gives.
const SMALL_MODEL: usize = 200_000;

/// What a rank trains with during one term.
pub struct Training {
    pub agent: Agent,
    pub tracker: Tracker,
    pub spaces: Spaces,
    pub clock: Clock,
    /// Whether the state came from a live rank.
    pub healed: bool,
}

/// The seconds of training, which run on while ranks heal.
#[derive(Clone, Copy)]
pub struct Clock {
    set: Instant,
    to: Duration,
}

impl Clock {
    pub fn seconds(self) -> f64 {
        (self.to + self.set.elapsed()).as_secs_f64()
    }
}

pub struct Kept {
    state: State,
    counters: Counters,
    spaces: Spaces,
    clock: Clock,
}

impl Training {
    pub fn keep(&self) -> Result<Kept, LearnerError> {
        let (state, counters) = (self.agent.state()?, self.tracker.counters());
        Ok(Kept { state, counters, spaces: self.spaces.clone(), clock: self.clock })
    }
}

impl Kept {
    pub fn env_steps(&self) -> u64 {
        self.counters.env_steps
    }

    fn counters(&self, board: &LearnerStatus) -> Counters {
        board.notes().digest.add_to_counters(Counters { seconds: self.clock.seconds(), ..self.counters.clone() })
    }

    pub fn draft(self, board: &LearnerStatus) -> Draft {
        Draft { counters: self.counters(board), state: self.state, spaces: self.spaces }
    }
}

impl Rank {
    /// Those of a rank that has a state, if any has.
    pub(super) fn held_spaces(&self, ranks: &mut Timed) -> Result<Option<Spaces>, LearnerError> {
        let own = self.kept.as_ref().map(|kept| kept.spaces.clone());
        if ranks.size() == 1 {
            return Ok(own);
        }
        let Some(holder) = ranks.gather(own.is_some().into())?.iter().position(|&has| has == 1) else {
            return Ok(None);
        };
        let text = ranks.share(serde_json::json!(own).to_string().as_bytes(), holder)?;
        serde_json::from_slice(&text).map_err(|error| LearnerError::system("read a peer's spaces", error))
    }

    /// The agent is always made anew, since an abandoned all-reduce may still write to the last one's gradient.
    pub(super) fn muster(
        &mut self,
        spaces: Spaces,
        stored: Stored,
        restarts: u64,
        ranks: &mut Timed,
    ) -> Result<Training, LearnerError> {
        tch::set_num_threads(1);
        self.learner.settings = crate::for_task(&self.learner.settings, &spaces);
        let settings = self.fit_in_memory(&spaces, ranks)?;
        let claims = ranks.gather(self.kept.as_ref().map_or(0, |kept| kept.counters.updates + 1))?;
        let (source, &highest) = claims.iter().enumerate().rev().max_by_key(|(_, claim)| **claim).expect("a rank");
        let offered = match &self.kept {
            _ if ranks.rank() != source => None,
            Some(kept) => Some(keeper::checkpoint(&settings, kept.counters(&self.board), &spaces, kept.state.read()?)),
            None => Some(self.origin(&settings, &spaces, stored, restarts, ranks)?),
        };
        while !self.agree(true, ranks)? {
            self.board.wait_for(Stage::AllReduce, "learner 0 to read the job's storage".into(), None);
        }
        let Checkpoint { state, learnt } = share(offered, source, ranks)?;

        let mut agent = Agent::blank(&settings, &spaces, Engine::new(torch_device(self.plan.device)))?;
        agent.restore(&learnt)?;
        let threads = self.threads(&agent);
        tch::set_num_threads(threads as i32);
        let (counters, healed) = (state.counters, highest > 0);
        tracing::info!(parameters = agent.parameters(), threads, updates = counters.updates, "training on {spaces}");
        if healed {
            tracing::info!(updates = counters.updates, source, "adopted the state of a live rank");
        }
        self.board.notes().parameters = Some(agent.parameters() as u64);
        self.board.notes().digest.resume(&counters);
        counters.changes.last().cloned().into_iter().for_each(|change| self.board.note_change(change));
        let restarts = restarts.saturating_sub(self.learner.plan.resumed_starts);
        let clock = Clock { set: Instant::now(), to: Duration::from_secs_f64(counters.seconds) };
        let mut tracker =
            Tracker::new(settings.training.max_policy_lag == 0, self.learner.learners.len(), restarts, counters);
        tracker.info_keys = settings.environment.info_keys().into();
        let is_box = |leaf: &Leaf<'_>| matches!(leaf.space, Space::Box { .. }) && !leaf.path.starts_with(ACTION_MASK);
        if settings.training.normalize_observations == Some(true) && !spaces.observation.leaves().iter().any(is_box) {
            let message = "it has no effect, since no part of an observation is a Box";
            self.board.notes().digest.warn("training.normalizeObservations".into(), message.into());
        }
        Ok(Training { agent, tracker, spaces, clock, healed })
    }

    fn threads(&self, agent: &Agent) -> usize {
        // The allowance follows the cgroup's quota. One core is left for serving actors.
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let parallel = self.plan.device == Device::Cpu && agent.parameters() >= SMALL_MODEL;
        if parallel { ((cores - 1) / self.learner.plan.ranks_on_host as usize).max(1) } else { 1 }
    }
}

/// `offered` is that of the rank `source`. Even first weights come from one rank, since a seed fixes them only up to
/// rounding, which differs between processors.
fn share(offered: Option<Checkpoint>, source: usize, ranks: &mut Timed) -> Result<Checkpoint, LearnerError> {
    if ranks.size() == 1 {
        return Ok(offered.expect("the only rank is the source"));
    }
    let Files(mut files) = offered.map_or(Files(Default::default()), |checkpoint| checkpoint.encode());
    for file in &mut files {
        *file = Bytes::from(ranks.share(file, source)?);
    }
    Files(files).decode().map_err(|error| LearnerError::system("read a peer's state", error))
}
