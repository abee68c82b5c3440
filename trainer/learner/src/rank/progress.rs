//! The job's counters, which all ranks keep alike, and the rates that follow from them.

use std::collections::VecDeque;

use rljob_agent::Position;
use rljob_checkpoint::Counters;
use rljob_config::{
    Settings,
    folder::Change,
    outcome::{LearnerTime, Progress, RETURN_WINDOW},
};
use rljob_core::episodes::{Episode, Means};

use super::vote::Ballot;

/// Recent figures cover at least this many seconds, and at least one update.
const RECENT: f64 = 2.;

/// Seconds that learners' first ranks spent in each stage. Inference runs beside the other four.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Times {
    pub waiting: f64,
    pub voting: f64,
    pub training: f64,
    pub reducing: f64,
    pub inferring: f64,
}

impl Times {
    pub fn to_array(self) -> [f64; 5] {
        [self.waiting, self.voting, self.training, self.reducing, self.inferring]
    }

    pub fn from_array([waiting, voting, training, reducing, inferring]: [f64; 5]) -> Self {
        Self { waiting, voting, training, reducing, inferring }
    }

    fn combine(self, other: Self, sign: f64) -> Self {
        Self::from_array(std::array::from_fn(|stage| self.to_array()[stage] + sign * other.to_array()[stage]))
    }

    fn shares(self, learners: usize) -> Option<LearnerTime> {
        let total = self.waiting + self.voting + self.training + self.reducing;
        // While one learner waits for data, the others wait for it in the vote.
        let starved_votes = self.voting.min(self.waiting * (learners - 1) as f64);
        let (waiting, all_reduce) = (self.waiting + starved_votes, self.reducing + self.voting - starved_votes);
        let seconds = LearnerTime { waiting, training: self.training, all_reduce, inference: self.inferring };
        (total > 0.).then(|| seconds.map(|seconds| (seconds / total).clamp(0., 1.)))
    }
}

fn bottleneck(
    LearnerTime { waiting, training, all_reduce, inference }: LearnerTime,
    synchronous: bool,
) -> &'static str {
    // Acting and training take turns in a synchronous job. Otherwise training has no need to wait at all.
    let short_of_data = waiting > if synchronous { training.max(all_reduce) } else { 0.15 };
    match short_of_data {
        true if inference > 0.5 * if synchronous { waiting } else { 1. } => "inference",
        true => "actors",
        false if all_reduce > training => "allReduce",
        false => "training",
    }
}

/// Running totals at one moment.
#[derive(Clone, Copy, Debug, Default)]
struct Mark {
    seconds: f64,
    updates: u64,
    steps: u64,
    total_lag: u64,
    times: Times,
}

#[derive(Debug)]
pub struct Tracker {
    synchronous: bool,
    learners: usize,
    restarts: u64,
    lineage: u32,
    /// As of the last update, but for its times, which are as of the last vote.
    now: Mark,
    /// Marks at the ends of recent updates. Recent figures count from the first.
    marks: VecDeque<Mark>,
    episodes: u64,
    skipped: u64,
    /// What the figures of episodes are reported under.
    pub agent_names: Vec<String>,
    pub info_keys: Vec<String>,
    /// These four are as in [`Counters`].
    returns: VecDeque<f64>,
    latest: VecDeque<Episode>,
    step_limit: Option<u64>,
    changes: Vec<Change>,
}

impl Tracker {
    pub fn new(synchronous: bool, learners: usize, restarts: u64, from: Counters) -> Self {
        let Counters { lineage, seconds, updates, env_steps: steps, total_lag, episodes, step_limit, changes, .. } =
            from;
        let now = Mark { seconds, updates, steps, total_lag, times: Times::default() };
        let (skipped, returns) = (from.skipped_updates, from.returns.into());
        Self {
            synchronous,
            learners,
            restarts,
            lineage,
            now,
            marks: [now].into(),
            episodes,
            skipped,
            agent_names: Vec::new(),
            info_keys: Vec::new(),
            returns,
            latest: from.latest_episodes.into(),
            step_limit,
            changes,
        }
    }

    /// As of the last update.
    pub fn counters(&self) -> Counters {
        let Mark { seconds, updates, steps: env_steps, total_lag, .. } = self.now;
        let Self { lineage, episodes, skipped: skipped_updates, .. } = *self;
        // JSON could not hold the others.
        let returns = self.returns.iter().copied().filter(|total| total.is_finite()).collect();
        Counters {
            lineage,
            seconds,
            updates,
            env_steps,
            total_lag,
            episodes,
            skipped_updates,
            returns,
            latest_episodes: self.latest.iter().cloned().collect(),
            step_limit: self.step_limit,
            changes: self.changes.clone(),
            ..Counters::default()
        }
    }

    pub fn updates(&self) -> u64 {
        self.now.updates
    }

    pub fn position(&self) -> Position {
        Position { updates: self.now.updates, env_steps: self.now.steps, step_limit: self.step_limit }
    }

    pub fn full_window_return(&self) -> Option<f64> {
        rljob_checkpoint::full_window_return(self.returns.iter())
    }

    /// Moves the end of the schedules that follow `stop.envSteps`. Gives the change, if training had begun.
    pub fn follow_limit(&mut self, limit: Option<u64>, settings: &Settings) -> Option<Change> {
        let entropy_cost = || format!("algorithm.{}.entropyCost", settings.algorithm.name());
        let new = limit.filter(|_| settings.schedules().iter().any(|schedule| schedule.ends_at_limit))?;
        let old = self.step_limit.replace(new).filter(|&old| old != new && self.now.updates > 0)?;
        let env_steps = self.now.steps;
        let named = ["training.learningRate".into(), entropy_cost()].into_iter().zip(settings.schedules());
        let moves = named.filter(|(_, schedule)| schedule.ends_at_limit).map(|(name, schedule)| {
            let [from, to] = [old, new].map(|limit| schedule.at(env_steps, Some(limit)));
            format!("{name} from {from:.3e} to {to:.3e}")
        });
        let description = format!(
            "stop.envSteps was {old} and is now {new}, which moves {}",
            moves.collect::<Vec<_>>().join(" and ")
        );
        Change { env_steps, description, kept: Vec::new() }.add_to(&mut self.changes);
        self.changes.last().cloned()
    }

    /// When the last update ended.
    pub fn updated_at(&self) -> f64 {
        self.now.seconds
    }

    pub fn spent(&mut self, times: Times) {
        self.now.times = self.now.times.combine(times, 1.);
    }

    /// Counts an update on the batch that `tally` describes.
    pub fn trained(&mut self, tally: &Ballot, skipped: bool, seconds: f64) {
        self.now = Mark {
            seconds,
            updates: self.now.updates + 1,
            steps: self.now.steps + tally.steps,
            total_lag: self.now.total_lag + tally.total_lag,
            ..self.now
        };
        self.episodes += tally.episodes;
        self.skipped += u64::from(skipped);
        let latest = &tally.latest[tally.latest.len().saturating_sub(RETURN_WINDOW)..];
        self.latest.extend(latest.iter().cloned());
        self.latest.drain(..self.latest.len().saturating_sub(RETURN_WINDOW));
        self.returns.extend(latest.iter().map(|episode| episode.total));
        self.returns.drain(..self.returns.len().saturating_sub(RETURN_WINDOW));

        while self.marks.get(1).is_some_and(|mark| seconds - mark.seconds >= RECENT) {
            self.marks.pop_front();
        }
        if self.marks.back().is_some_and(|mark| seconds - mark.seconds >= RECENT / 8.) {
            self.marks.push_back(self.now);
        }
    }

    pub fn recent(&self, seconds: f64) -> Progress {
        self.since(self.marks[0], seconds)
    }

    pub fn overall(&self, seconds: f64) -> Progress {
        self.since(Mark::default(), seconds)
    }

    fn since(&self, then: Mark, seconds: f64) -> Progress {
        let steps = (self.now.steps - then.steps) as f64;
        let ratio = |amount: f64, over: f64| if over > 0. { amount / over } else { 0. };
        let learner_time = self.now.times.combine(then.times, -1.).shares(self.learners);
        let Means { length: episode_length, agent_returns, info, .. } =
            Means::of(&self.latest, &self.agent_names, &self.info_keys);
        Progress {
            episode_length,
            agent_returns,
            info,
            env_steps: self.now.steps,
            updates: self.now.updates,
            steps_per_second: ratio(steps, seconds - then.seconds),
            mean_return: rljob_checkpoint::mean_return(self.returns.iter()),
            policy_lag: ratio((self.now.total_lag - then.total_lag) as f64, steps),
            bottleneck: learner_time.map(|time| bottleneck(time, self.synchronous).into()),
            learner_time,
            seconds,
            episodes: self.episodes,
            skipped_updates: self.skipped,
            learner_restarts: self.restarts,
            ..Progress::default()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn recent_figures_forget_a_slow_start_and_overall_ones_do_not() {
        let mut tracker = Tracker::new(false, 1, 0, Counters::default());
        assert_eq!(tracker.recent(1.).mean_return, None);
        let batch = |lag: u64, total| Ballot {
            steps: 10,
            total_lag: 10 * lag,
            episodes: 4,
            latest: vec![Episode { total, length: 3, ..Episode::default() }; 4],
            ..Ballot::default()
        };
        tracker.trained(&batch(41, 0.), true, 10.);
        assert_eq!(tracker.recent(10.).steps_per_second, 1.);
        for quarter in 1..=40 {
            tracker.trained(&batch(0, 7.), false, 10. + f64::from(quarter) / 4.);
        }
        let (recent, overall) = (tracker.recent(20.), tracker.overall(20.));
        assert_eq!((recent.steps_per_second, recent.policy_lag, recent.mean_return), (40., 0., Some(7.)));
        assert_eq!((overall.steps_per_second, overall.policy_lag), (20.5, 1.));
        assert_eq!((overall.env_steps, overall.episodes, overall.skipped_updates), (410, 164, 1));
        let resumed = Tracker::new(false, 1, 0, tracker.counters());
        assert_eq!((resumed.overall(20.), resumed.recent(21.).steps_per_second), (overall, 0.));
    }

    #[test]
    fn the_bottleneck_is_the_stage_that_the_others_wait_for() {
        for (times, synchronous, learners, expected) in [
            ([0., 0., 9., 1., 8.], false, 1, "training"),
            ([3., 0., 7., 0., 1.], false, 1, "actors"),
            ([3., 0., 7., 0., 1.], true, 1, "training"),
            ([3., 0., 7., 0., 9.], false, 1, "inference"),
            ([0., 3., 4., 3., 1.], false, 2, "allReduce"),
            ([4., 4., 1., 1., 1.], true, 2, "actors"),
        ] {
            assert_eq!(
                bottleneck(Times::from_array(times).shares(learners).unwrap(), synchronous),
                expected,
                "{times:?}"
            );
        }
    }
}
