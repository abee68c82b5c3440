//! What actors have told this learner about their environments.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    time::{Duration, Instant},
};

use rljob_checkpoint::Counters;
use rljob_config::{
    outcome::{ActorTime, MAX_WARNINGS, Progress, Score},
    settings::MAX_INFO_KEYS,
};
use rljob_core::episodes::RunningMean;
use rljob_proto::v1::ActorReport;

/// The mean of an info key covers this long before its latest value, and further back to reach this many values.
const WINDOW: (Duration, u64) = (Duration::from_secs(10), 100);
/// The weight of what actors have said of their time falls by a factor of e in this many seconds.
const FADING_SECONDS: f64 = 2.;
const MAX_ERROR_BYTES: usize = 512;
/// An info key may be rare, so it counts as missing only after this many episodes or steps, or at the job's end.
const INFO_PATIENCE: (u64, u64) = (20, 100_000);

#[derive(Debug, Default)]
pub struct Digest {
    pub steps: u64,
    /// 0 if no actor has said.
    pub frames_per_step: u32,
    pub agent_names: Vec<String>,
    /// The actors that have told their last news.
    pub have_told_all: BTreeSet<u32>,
    /// By subject.
    warnings: BTreeMap<String, String>,
    restarts: u64,
    last_error: Option<String>,
    info: BTreeMap<String, Series>,
    evaluation: Option<Score>,
    /// The actors' seconds in each stage, faded up to that moment.
    time: Option<([f64; 4], Instant)>,
}

impl Digest {
    pub fn read(&mut self, mut news: ActorReport, now: Instant) {
        self.steps = self.steps.saturating_add(news.steps);
        if news.environment_restarts > 0 {
            self.restarts = self.restarts.saturating_add(news.environment_restarts);
            news.last_environment_error.truncate(news.last_environment_error.floor_char_boundary(MAX_ERROR_BYTES));
            self.last_error = Some(news.last_environment_error);
        }
        if let Some(told) = news.time.map(|time| ActorTime::from(time).named()) {
            let (before, then) = self.time.unwrap_or(([0.; 4], now));
            let kept = (-now.saturating_duration_since(then).as_secs_f64() / FADING_SECONDS).exp();
            // Unlike `clamp`, this also makes a number of NaN.
            let sane = |seconds: f64| if seconds > 0. { seconds.min(1e6) } else { 0. };
            self.time = Some((std::array::from_fn(|stage| kept * before[stage] + sane(told[stage].1)), now));
        }
        for (key, tally) in news.info {
            let has_room = self.info.len() < MAX_INFO_KEYS || self.info.contains_key(&key);
            if has_room && tally.count > 0 && tally.sum.is_finite() {
                self.info.entry(key).or_default().add(RunningMean { sum: tally.sum, count: tally.count }, now);
            }
        }
        news.warnings.into_iter().for_each(|(subject, message)| self.warn(subject, message));
        self.have_told_all.extend(news.last_of);
        if let Some(mut score) = news.evaluation.map(Score::from).filter(|score| score.mean_return.is_finite()) {
            // A checkpoint's JSON could not hold them.
            [&mut score.info, &mut score.agent_returns]
                .into_iter()
                .for_each(|it| it.retain(|_, mean| mean.is_finite()));
            self.evaluation = Some(score);
        }
    }

    /// The first message on a subject stands.
    pub fn warn(&mut self, mut subject: String, mut message: String) {
        [&mut subject, &mut message]
            .into_iter()
            .for_each(|text| text.truncate(text.floor_char_boundary(MAX_ERROR_BYTES)));
        if self.warnings.len() < MAX_WARNINGS && !self.warnings.contains_key(&subject) {
            self.warnings.insert(subject, message);
        }
    }

    /// Those that hold for these figures.
    fn warnings(&self, progress: &Progress, is_final: bool) -> Vec<String> {
        let is_late = is_final || progress.episodes >= INFO_PATIENCE.0 || progress.env_steps >= INFO_PATIENCE.1;
        let holds =
            |subject: &str| match subject.strip_prefix("environment.infoKeys[").and_then(|it| it.strip_suffix(']')) {
                Some(key) => is_late && !progress.info.contains_key(key),
                None => true,
            };
        let told = self.warnings.iter().filter(|(subject, _)| holds(subject));
        let endless = self.evaluation.iter().filter(|score| score.unfinished > 0).map(|_| {
            "evaluation.maxSteps: an episode did not end within this limit, and counts with its return so far; give the \
             environment a time limit, or raise this one"
                .into()
        });
        told.map(|(subject, message)| format!("{subject}: {message}")).chain(endless).collect()
    }

    /// Takes up what earlier learners had been told.
    pub fn resume(&mut self, counters: &Counters) {
        self.restarts = self.restarts.max(counters.environment_restarts);
        self.evaluation = self.evaluation.take().or(counters.evaluation.clone());
    }

    pub fn add_to_counters(&self, counters: Counters) -> Counters {
        Counters { environment_restarts: self.restarts, evaluation: self.evaluation.clone(), ..counters }
    }

    /// A key that comes in the middle of episodes has its mean over recent steps.
    pub fn add_to(&self, mut progress: Progress, is_final: bool) -> Progress {
        let means = self.info.iter().map(|(key, series)| (key.clone(), series.mean()));
        progress.info.extend(means.filter(|(_, mean)| mean.is_finite()));
        let total = self.time.map(|(seconds, _)| seconds.iter().sum::<f64>()).filter(|&total| total > 0.);
        let actor_time =
            self.time.zip(total).map(|((seconds, _), total)| ActorTime::from_array(seconds.map(|it| it / total)));
        let is_transport = actor_time.is_some_and(|time| time.transport > time.environment + time.inference);
        Progress {
            bottleneck: match progress.bottleneck.as_deref() {
                Some("actors") if is_transport => Some("transport".into()),
                _ => progress.bottleneck.clone(),
            },
            frames: progress.env_steps.saturating_mul(self.frames_per_step.max(1).into()),
            actor_time,
            environment_restarts: self.restarts,
            last_environment_error: self.last_error.clone(),
            warnings: self.warnings(&progress, is_final),
            evaluation: self.evaluation.clone(),
            ..progress
        }
    }
}

/// One key's values, in buckets of a second.
#[derive(Debug, Default)]
struct Series(VecDeque<(Instant, RunningMean)>);

impl Series {
    fn add(&mut self, tally: RunningMean, now: Instant) {
        match self.0.back_mut() {
            Some((opened, bucket)) if now - *opened < Duration::from_secs(1) => {
                *bucket = RunningMean { sum: bucket.sum + tally.sum, count: bucket.count.saturating_add(tally.count) };
            }
            _ => self.0.push_back((now, tally)),
        }
        while now - self.0[0].0 > WINDOW.0 && self.count(1) >= WINDOW.1 as f64 {
            self.0.pop_front();
        }
    }

    fn count(&self, first: usize) -> f64 {
        self.0.range(first..).map(|(_, tally)| tally.count as f64).sum()
    }

    fn mean(&self) -> f64 {
        self.0.iter().map(|(_, tally)| tally.sum).sum::<f64>() / self.count(0)
    }
}

#[cfg(test)]
mod tests {
    use rljob_proto::v1;

    use super::*;

    #[test]
    fn old_values_are_forgotten_only_once_enough_newer_ones_have_come() {
        let (mut digest, start) = (Digest::default(), Instant::now());
        let mut tell = |seconds, sum, count| {
            let info = [("won".into(), v1::RunningMean { sum, count })].into();
            digest.read(ActorReport { info, ..ActorReport::default() }, start + Duration::from_secs(seconds));
            digest.add_to(Progress::default(), false).info["won"]
        };
        assert_eq!(tell(0, 0., 60), 0.);
        assert_eq!(tell(100, 20., 20), 0.25);
        assert_eq!(tell(101, f64::NAN, 1), 0.25);
        assert_eq!(tell(102, 80., 80), 1.);
    }

    #[test]
    fn restarts_add_up_and_a_long_cause_is_cut() {
        let mut digest = Digest::default();
        for (environment_restarts, cause) in [(2, "first".into()), (1, "é".repeat(9999)), (0, String::new())] {
            let news = ActorReport { environment_restarts, last_environment_error: cause, ..ActorReport::default() };
            digest.read(news, Instant::now());
        }
        let progress = digest.add_to(Progress::default(), false);
        assert_eq!((progress.environment_restarts, progress.last_environment_error), (3, Some("é".repeat(256))));
    }
}
