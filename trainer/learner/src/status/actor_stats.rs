//! The statistics and warnings that actors report about their environments.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    time::{Duration, Instant},
};

use rljob_checkpoint::SavedCounters;
use rljob_config::{
    outcome::{ActorTime, MAX_WARNINGS, Progress, Score},
    settings::MAX_INFO_KEYS,
};
use rljob_core::episodes::RunningMean;
use rljob_proto::v1::ActorReport;

/// The mean of an info key covers this much time before the key's latest value.
const INFO_WINDOW: Duration = Duration::from_secs(10);
/// The window extends further back if it would otherwise hold fewer values than this.
const MIN_INFO_VALUES: u64 = 100;
/// An info key may be rare, so it is reported as missing only after this many episodes, after
/// [`MISSING_INFO_STEPS`] steps, or at the end of the job.
const MISSING_INFO_EPISODES: u64 = 20;
const MISSING_INFO_STEPS: u64 = 100_000;
/// The time constant of the exponential decay of the actors' reported stage times.
const TIME_DECAY_SECONDS: f64 = 2.;
const MAX_MESSAGE_BYTES: usize = 512;

#[derive(Debug, Default)]
pub struct ActorStats {
    pub steps: u64,
    /// This is 0 until an actor has reported it.
    pub frames_per_step: u32,
    pub agent_names: Vec<String>,
    /// The actors that have sent their final report.
    pub finished_actors: BTreeSet<u32>,
    /// Each warning's message, by subject.
    warnings: BTreeMap<String, String>,
    environment_restarts: u64,
    last_environment_error: Option<String>,
    info: BTreeMap<String, WindowedMean>,
    evaluation: Option<Score>,
    /// The actors' seconds in each stage, and the moment up to which the decay has been applied.
    stage_seconds: Option<([f64; 4], Instant)>,
}

impl ActorStats {
    pub fn record(&mut self, report: ActorReport, now: Instant) {
        self.steps = self.steps.saturating_add(report.steps);
        if report.environment_restarts > 0 {
            self.environment_restarts = self.environment_restarts.saturating_add(report.environment_restarts);
            self.last_environment_error = Some(truncated(report.last_environment_error));
        }
        if let Some(time) = report.time {
            self.record_time(time.into(), now);
        }
        for (key, mean) in report.info {
            let has_room = self.info.len() < MAX_INFO_KEYS || self.info.contains_key(&key);
            if has_room && mean.count > 0 && mean.sum.is_finite() {
                self.info.entry(key).or_default().add(RunningMean { sum: mean.sum, count: mean.count }, now);
            }
        }
        for (subject, message) in report.warnings {
            self.warn(subject, message);
        }
        self.finished_actors.extend(report.final_report_of);
        if let Some(mut score) = report.evaluation.map(Score::from).filter(|score| score.mean_return.is_finite()) {
            // A checkpoint's JSON cannot hold numbers that are not finite.
            score.info.retain(|_, mean| mean.is_finite());
            score.agent_returns.retain(|_, mean| mean.is_finite());
            self.evaluation = Some(score);
        }
    }

    fn record_time(&mut self, time: ActorTime, now: Instant) {
        let (mut totals, updated_at) = self.stage_seconds.unwrap_or(([0.; 4], now));
        let decay = (-now.saturating_duration_since(updated_at).as_secs_f64() / TIME_DECAY_SECONDS).exp();
        for (total, (_, seconds)) in totals.iter_mut().zip(time.named()) {
            // Unlike `clamp`, this also turns NaN into 0.
            let seconds = if seconds > 0. { seconds.min(1e6) } else { 0. };
            *total = decay * *total + seconds;
        }
        self.stage_seconds = Some((totals, now));
    }

    /// Adds a warning. Only the first message on each subject is kept.
    pub fn warn(&mut self, subject: String, message: String) {
        if self.warnings.len() < MAX_WARNINGS {
            self.warnings.entry(truncated(subject)).or_insert(truncated(message));
        }
    }

    /// Returns the warnings that apply at `progress`.
    fn active_warnings(&self, progress: &Progress, is_final: bool) -> Vec<String> {
        let info_is_overdue =
            is_final || progress.episodes >= MISSING_INFO_EPISODES || progress.env_steps >= MISSING_INFO_STEPS;
        let mut warnings = Vec::new();
        for (subject, message) in &self.warnings {
            let info_key = subject.strip_prefix("environment.infoKeys[").and_then(|rest| rest.strip_suffix(']'));
            if info_key.is_none_or(|key| info_is_overdue && !progress.info.contains_key(key)) {
                warnings.push(format!("{subject}: {message}"));
            }
        }
        if self.evaluation.as_ref().is_some_and(|score| score.unfinished > 0) {
            let warning = "evaluation.maxSteps: an episode did not end within this limit, and counts with its return \
                           so far; give the environment a time limit, or raise this one";
            warnings.push(warning.into());
        }
        warnings
    }

    /// Restores the statistics that earlier learners saved in `counters`.
    pub fn restore(&mut self, counters: &SavedCounters) {
        self.environment_restarts = self.environment_restarts.max(counters.environment_restarts);
        self.evaluation = self.evaluation.take().or(counters.evaluation.clone());
    }

    pub fn forget_evaluation(&mut self) {
        self.evaluation = None;
    }

    pub fn add_to_counters(&self, counters: SavedCounters) -> SavedCounters {
        SavedCounters {
            environment_restarts: self.environment_restarts,
            evaluation: self.evaluation.clone(),
            ..counters
        }
    }

    /// Returns `progress` with these statistics added. An info key that appears in the middle of episodes is averaged
    /// over recent steps.
    pub fn add_to_progress(&self, mut progress: Progress, is_final: bool) -> Progress {
        let means = self.info.iter().map(|(key, window)| (key.clone(), window.mean()));
        progress.info.extend(means.filter(|(_, mean)| mean.is_finite()));
        let actor_time = self.stage_fractions();
        let transport_dominates = actor_time.is_some_and(|time| time.transport > time.environment + time.inference);
        Progress {
            bottleneck: match progress.bottleneck.as_deref() {
                Some("actors") if transport_dominates => Some("transport".into()),
                _ => progress.bottleneck.clone(),
            },
            frames: progress.env_steps.saturating_mul(self.frames_per_step.max(1).into()),
            actor_time,
            environment_restarts: self.environment_restarts,
            last_environment_error: self.last_environment_error.clone(),
            warnings: self.active_warnings(&progress, is_final),
            evaluation: self.evaluation.clone(),
            ..progress
        }
    }

    /// Returns the fraction of the actors' recent time that was spent in each stage.
    fn stage_fractions(&self) -> Option<ActorTime> {
        let (stage_seconds, _) = self.stage_seconds?;
        let total: f64 = stage_seconds.iter().sum();
        (total > 0.).then(|| ActorTime::from_array(stage_seconds.map(|seconds| seconds / total)))
    }
}

fn truncated(mut text: String) -> String {
    text.truncate(text.floor_char_boundary(MAX_MESSAGE_BYTES));
    text
}

/// The recent values of one info key, in buckets of one second. Each bucket has the time of its first value.
#[derive(Debug, Default)]
struct WindowedMean(VecDeque<(Instant, RunningMean)>);

impl WindowedMean {
    fn add(&mut self, values: RunningMean, now: Instant) {
        match self.0.back_mut() {
            Some((start, bucket)) if now - *start < Duration::from_secs(1) => {
                bucket.sum += values.sum;
                bucket.count = bucket.count.saturating_add(values.count);
            }
            _ => self.0.push_back((now, values)),
        }
        while now - self.0[0].0 > INFO_WINDOW && self.count_from(1) >= MIN_INFO_VALUES as f64 {
            self.0.pop_front();
        }
    }

    fn count_from(&self, first_bucket: usize) -> f64 {
        self.0.range(first_bucket..).map(|(_, bucket)| bucket.count as f64).sum()
    }

    fn mean(&self) -> f64 {
        self.0.iter().map(|(_, bucket)| bucket.sum).sum::<f64>() / self.count_from(0)
    }
}

#[cfg(test)]
mod tests {
    use rljob_proto::v1;

    use super::*;

    #[test]
    fn old_values_are_forgotten_only_once_enough_newer_ones_have_come() {
        let (mut stats, start) = (ActorStats::default(), Instant::now());
        let mut report = |seconds, sum, count| {
            let info = [("won".into(), v1::RunningMean { sum, count })].into();
            stats.record(ActorReport { info, ..ActorReport::default() }, start + Duration::from_secs(seconds));
            stats.add_to_progress(Progress::default(), false).info["won"]
        };
        assert_eq!(report(0, 0., 60), 0.);
        assert_eq!(report(100, 20., 20), 0.25);
        assert_eq!(report(101, f64::NAN, 1), 0.25);
        assert_eq!(report(102, 80., 80), 1.);
    }

    #[test]
    fn restarts_add_up_and_a_long_error_is_truncated() {
        let mut stats = ActorStats::default();
        for (environment_restarts, error) in [(2, "first".into()), (1, "é".repeat(9999)), (0, String::new())] {
            let report = ActorReport { environment_restarts, last_environment_error: error, ..ActorReport::default() };
            stats.record(report, Instant::now());
        }
        let progress = stats.add_to_progress(Progress::default(), false);
        assert_eq!((progress.environment_restarts, progress.last_environment_error), (3, Some("é".repeat(256))));
    }
}
