//! The job's counters, which are the same on all ranks, and the rates that are computed from them.

use std::collections::VecDeque;

use rljob_checkpoint::{ReplayCounters, SavedCounters};
use rljob_config::{
    Settings,
    folder::Change,
    outcome::{Progress, RETURN_WINDOW, ReplayProgress},
};
use rljob_core::counters::Counters;
use rljob_core::episodes::{Episode, Means};

use super::{
    stage_times::{StageTimes, bottleneck},
    sync_step::StepStatus,
};

/// Recent rates cover at least this many seconds, and at least one collected batch.
const RECENT_SECONDS: f64 = 2.;

/// The running totals at one moment.
#[derive(Clone, Copy, Debug, Default)]
struct Totals {
    seconds: f64,
    updates: u64,
    steps: u64,
    total_lag: u64,
    times: StageTimes,
}

#[derive(Debug)]
pub struct ProgressTracker {
    /// The update count at which weights were last published.
    weight_version: u64,
    synchronous: bool,
    learners: usize,
    learner_restarts: u64,
    pub fencing_epoch: u32,
    /// The steps that all shards of replay held at the last `sync_step`.
    pub replay_size: u64,
    /// The totals after the last update, except that `times` is updated after every `sync_step`.
    totals: Totals,
    /// The totals after some of the recent updates. Recent rates are measured from the first entry.
    history: VecDeque<Totals>,
    episodes: u64,
    skipped_updates: u64,
    /// The names under which each agent's mean return is reported.
    pub agent_names: Vec<String>,
    /// The names under which the episodes' info values are reported.
    pub info_keys: Vec<String>,
    // The remaining fields have the same meaning as in `SavedCounters`.
    returns: VecDeque<f64>,
    latest_episodes: VecDeque<Episode>,
    step_limit: Option<u64>,
    changes: Vec<Change>,
    pub replay: Option<ReplayCounters>,
}

impl ProgressTracker {
    /// Creates a tracker that continues from `counters`.
    pub fn new(synchronous: bool, learners: usize, learner_restarts: u64, counters: SavedCounters) -> Self {
        let totals = Totals {
            seconds: counters.seconds,
            updates: counters.updates,
            steps: counters.env_steps,
            total_lag: counters.total_lag,
            times: StageTimes::default(),
        };
        Self {
            weight_version: 0,
            synchronous,
            learners,
            learner_restarts,
            fencing_epoch: counters.fencing_epoch,
            totals,
            history: [totals].into(),
            episodes: counters.episodes,
            skipped_updates: counters.skipped_updates,
            agent_names: Vec::new(),
            info_keys: Vec::new(),
            returns: counters.returns.into(),
            latest_episodes: counters.latest_episodes.into(),
            step_limit: counters.step_limit,
            changes: counters.changes,
            replay: counters.replay,
            replay_size: 0,
        }
    }

    /// Returns the counters after the last update.
    pub fn saved_counters(&self) -> SavedCounters {
        SavedCounters {
            fencing_epoch: self.fencing_epoch,
            seconds: self.totals.seconds,
            updates: self.totals.updates,
            env_steps: self.totals.steps,
            total_lag: self.totals.total_lag,
            episodes: self.episodes,
            skipped_updates: self.skipped_updates,
            // JSON cannot hold numbers that are not finite.
            returns: self.returns.iter().copied().filter(|total| total.is_finite()).collect(),
            latest_episodes: self.latest_episodes.iter().cloned().collect(),
            step_limit: self.step_limit,
            changes: self.changes.clone(),
            replay: self.replay,
            ..SavedCounters::default()
        }
    }

    pub fn updates(&self) -> u64 {
        self.totals.updates
    }

    pub fn counters(&self) -> Counters {
        let Self { weight_version, step_limit, .. } = *self;
        Counters { env_steps: self.totals.steps, updates: self.totals.updates, weight_version, step_limit }
    }

    /// Counts at least this many steps as collected before the run resumed.
    pub fn raise_env_steps(&mut self, steps: u64) {
        self.totals.steps = self.totals.steps.max(steps);
        self.history = [self.totals].into();
    }

    /// Records that the current weights are being published, and returns the counters that go with them.
    pub fn advance_weight_version(&mut self) -> Counters {
        self.weight_version = self.totals.updates;
        self.counters()
    }

    /// Returns the mean return of the last [`RETURN_WINDOW`] episodes, once that many have ended.
    pub fn full_window_return(&self) -> Option<f64> {
        rljob_checkpoint::full_window_return(self.returns.iter())
    }

    /// Returns the training time, in seconds, at which the last update or insertion ended.
    pub fn last_update_at(&self) -> f64 {
        self.totals.seconds
    }

    /// Moves the end of the schedules that end at `stop.envSteps` to `limit`. If that changes them after training has
    /// begun, records the change and returns it.
    pub fn update_step_limit(&mut self, limit: Option<u64>, settings: &Settings) -> Option<Change> {
        let new = limit.filter(|_| settings.schedules().iter().any(|schedule| schedule.ends_at_limit))?;
        let old = self.step_limit.replace(new)?;
        if old == new || self.totals.updates == 0 {
            return None;
        }
        let env_steps = self.totals.steps;
        let names = ["training.learningRate".into(), format!("algorithm.{}.entropyCost", settings.algorithm.name())];
        let mut effects = Vec::new();
        for (name, schedule) in names.into_iter().zip(settings.schedules()) {
            if schedule.ends_at_limit {
                let [from, to] = [old, new].map(|limit| schedule.at(env_steps, Some(limit)));
                effects.push(format!("{name} from {from:.3e} to {to:.3e}"));
            }
        }
        let description = format!("stop.envSteps was {old} and is now {new}, which moves {}", effects.join(" and "));
        Change { env_steps, description, kept: Vec::new() }.add_to(&mut self.changes);
        self.changes.last().cloned()
    }

    pub fn record_times(&mut self, times: StageTimes) {
        self.totals.times = self.totals.times.plus(times);
    }

    /// Counts an update on a batch of `steps` that ended at the training time `seconds`.
    pub fn record_update(&mut self, steps: u32, skipped: bool, seconds: f64) {
        self.totals.seconds = seconds;
        self.totals.updates += 1;
        self.skipped_updates += u64::from(skipped);
        self.replay.iter_mut().for_each(|replay| replay.limiter.record_sample(steps.into()));
    }

    /// Counts the collected batch of all ranks that `step` describes, which was trained on or inserted at `seconds`.
    pub fn record_collected(&mut self, step: &StepStatus, seconds: f64) {
        self.totals.seconds = seconds;
        self.totals.steps += step.steps;
        self.totals.total_lag += step.total_lag;
        self.episodes += step.episodes;
        self.replay.iter_mut().for_each(|replay| replay.limiter.record_insert(step.steps));

        let episodes = &step.latest_episodes[step.latest_episodes.len().saturating_sub(RETURN_WINDOW)..];
        self.latest_episodes.extend(episodes.iter().cloned());
        self.latest_episodes.drain(..self.latest_episodes.len().saturating_sub(RETURN_WINDOW));
        self.returns.extend(episodes.iter().map(|episode| episode.total));
        self.returns.drain(..self.returns.len().saturating_sub(RETURN_WINDOW));

        while self.history.get(1).is_some_and(|earlier| seconds - earlier.seconds >= RECENT_SECONDS) {
            self.history.pop_front();
        }
        if self.history.back().is_some_and(|earlier| seconds - earlier.seconds >= RECENT_SECONDS / 8.) {
            self.history.push_back(self.totals);
        }
    }

    pub fn replay_progress(&self) -> Option<ReplayProgress> {
        let samples_per_insert = self.replay?.limiter.samples_per_insert();
        Some(ReplayProgress { size: self.replay_size, samples_per_insert })
    }

    /// Returns the progress at the training time `seconds`, with rates over the last [`RECENT_SECONDS`].
    pub fn recent(&self, seconds: f64) -> Progress {
        self.progress_since(self.history[0], seconds)
    }

    /// Returns the progress at the training time `seconds`, with rates over the whole run.
    pub fn overall(&self, seconds: f64) -> Progress {
        self.progress_since(Totals::default(), seconds)
    }

    fn progress_since(&self, start: Totals, seconds: f64) -> Progress {
        let steps = (self.totals.steps - start.steps) as f64;
        let ratio = |numerator: f64, denominator: f64| if denominator > 0. { numerator / denominator } else { 0. };
        let learner_time = self.totals.times.minus(start.times).fractions(self.learners);
        let Means { length: episode_length, agent_returns, info, .. } =
            Means::of(&self.latest_episodes, &self.agent_names, &self.info_keys);
        Progress {
            episode_length,
            agent_returns,
            info,
            env_steps: self.totals.steps,
            updates: self.totals.updates,
            steps_per_second: ratio(steps, seconds - start.seconds),
            mean_return: rljob_checkpoint::mean_return(self.returns.iter()),
            policy_lag: ratio((self.totals.total_lag - start.total_lag) as f64, steps),
            bottleneck: learner_time.map(|time| bottleneck(time, self.synchronous).into()),
            learner_time,
            seconds,
            episodes: self.episodes,
            skipped_updates: self.skipped_updates,
            learners: Some(self.learners as u32),
            learner_restarts: self.learner_restarts,
            replay: self.replay_progress(),
            ..Progress::default()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn recent_rates_forget_a_slow_start_and_overall_ones_do_not() {
        let mut tracker = ProgressTracker::new(false, 1, 0, SavedCounters::default());
        assert_eq!(tracker.recent(1.).mean_return, None);
        let step = |lag: u64, total| StepStatus {
            steps: 10,
            total_lag: 10 * lag,
            episodes: 4,
            latest_episodes: vec![Episode { total, length: 3, ..Episode::default() }; 4],
            ..StepStatus::default()
        };
        tracker.record_update(10, true, 10.);
        tracker.record_collected(&step(41, 0.), 10.);
        assert_eq!(tracker.recent(10.).steps_per_second, 1.);
        for quarter in 1..=40 {
            tracker.record_collected(&step(0, 7.), 10. + f64::from(quarter) / 4.);
        }
        let (recent, overall) = (tracker.recent(20.), tracker.overall(20.));
        assert_eq!((recent.steps_per_second, recent.policy_lag, recent.mean_return), (40., 0., Some(7.)));
        assert_eq!((overall.steps_per_second, overall.policy_lag), (20.5, 1.));
        assert_eq!((overall.env_steps, overall.episodes, overall.skipped_updates), (410, 164, 1));
        let resumed = ProgressTracker::new(false, 1, 0, tracker.saved_counters());
        assert_eq!((resumed.overall(20.), resumed.recent(21.).steps_per_second), (overall, 0.));
    }
}
