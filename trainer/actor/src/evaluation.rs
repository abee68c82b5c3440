//! Whole episodes of the greedy policy, on environments that nothing is trained on.

use std::{
    ops::Range,
    thread,
    time::{Duration, Instant},
};

use rljob_core::{
    Fault,
    actions::ActionLayout,
    env::{Ending, Env, EnvError, Transitions},
    policy::{Decisions, Policy},
    recorder::forget_ended,
    seed::Key,
};
use rljob_proto::{
    auth::Connection,
    chunks::Assembler,
    packing::unpack,
    v1::{GetWeightsRequest, Score, Weights, acting_client::ActingClient},
};
use tokio::{runtime::Handle, time::timeout};

use crate::{ActorError, news::Newsroom};

/// Between attempts to get weights that have not been played yet.
const RETRY: Duration = Duration::from_millis(250);
const FETCH_DEADLINE: Duration = Duration::from_secs(5 * 60);

pub struct Evaluator {
    pub env: Box<dyn Env>,
    pub policy: Box<dyn Policy>,
    /// For each environment, in one evaluation.
    pub episodes: u32,
    /// From one start to the next.
    pub interval: Duration,
}

impl Evaluator {
    /// Evaluates again and again, and returns only on a failure.
    pub(crate) fn run(
        mut self,
        runtime: &Handle,
        mut learner: ActingClient<Connection>,
        news: &Newsroom,
        alarm: &flume::Receiver<()>,
    ) -> ActorError {
        let mut played = None;
        loop {
            let started = Instant::now();
            // The sessions notice a learner that stays out of reach.
            let fetched = runtime.block_on(async { timeout(FETCH_DEADLINE, fetch(&mut learner)).await.ok()?.ok() });
            let Some((updates, weights)) = fetched.filter(|(updates, _)| Some(*updates) != played) else {
                thread::sleep(RETRY);
                continue;
            };
            match self.policy.load(&weights).map_err(ActorError::Model).and_then(|()| self.play()) {
                Ok(returns) => {
                    let mean_return = returns.iter().sum::<f64>() / returns.len() as f64;
                    tracing::info!(updates, mean_return, episodes = returns.len(), "evaluated the greedy policy");
                    news.evaluation(Score { mean_return, episodes: returns.len() as u64, updates });
                    played = Some(updates);
                }
                Err(ActorError::Environment(EnvError::Restarted(cause))) => {
                    news.restart(format!("evaluation: {cause}"));
                    continue;
                }
                Err(ActorError::Environment(error)) => return EnvError::Failed(format!("evaluation: {error}")).into(),
                Err(error) => return error,
            }
            alarm.recv_deadline(started + self.interval).ok();
        }
    }

    /// Every environment plays the same number of episodes, so that short ones are not favoured. It then rests at
    /// the start of its next.
    fn play(&mut self) -> Result<Vec<f64>, ActorError> {
        let (agents, state_size) = (self.env.agents(), self.policy.state_size());
        let layout = ActionLayout::new(&self.env.spaces().action);
        let mut left = vec![self.episodes; self.env.count() / agents];
        let (mut state, mut returns) = (vec![0.; self.env.count() * state_size], Vec::new());
        while left.iter().any(|&episodes| episodes > 0) {
            for envs in unfinished(&left) {
                let members = envs.start * agents..envs.end * agents;
                let state = &mut state[members.start * state_size..members.end * state_size];
                let (mut observations, mut decisions, mut step) =
                    (Vec::new(), Decisions::default(), Transitions::default());
                self.env.observe(members.clone(), &mut observations);
                let keys = vec![Key(0); members.len()];
                self.policy.act(&observations, &keys, state, &mut decisions).map_err(ActorError::Model)?;
                layout.fit(&mut decisions.actions);
                self.env.step(members, &decisions.actions, &mut step)?;
                forget_ended(state, &step.endings);

                let mut totals = step.returns.into_iter();
                for (left, endings) in left[envs].iter_mut().zip(step.endings.chunks(agents)) {
                    let (before, ended) = (returns.len(), endings.iter().filter(|ending| ending.ends()).count());
                    returns.extend(totals.by_ref().take(ended).filter(|total| !total.is_nan()));
                    *left -= u32::from(returns.len() > before && !endings.contains(&Ending::Continues));
                }
            }
        }
        self.env.take_metrics();
        Ok(returns)
    }
}

/// The runs of environments that still have episodes to play.
fn unfinished(left: &[u32]) -> Vec<Range<usize>> {
    let runs = left.chunk_by(|one, other| (*one == 0) == (*other == 0));
    let placed = runs.scan(0, |end, run| {
        *end += run.len();
        Some(*end - run.len()..*end)
    });
    placed.filter(|run| left[run.start] > 0).collect()
}

async fn fetch(learner: &mut ActingClient<Connection>) -> Result<(u64, Vec<f32>), Fault> {
    let mut chunks = learner.get_weights(GetWeightsRequest {}).await?.into_inner();
    let mut assembler = Assembler::default();
    loop {
        let chunk = chunks.message().await?.ok_or("the weights were cut short")?;
        if let Some(Weights { version, values, .. }) = assembler.push(&chunk)? {
            return Ok((version, unpack(&values)?));
        }
    }
}
