//! Averages a job's throughput and utilization over the time since its workers last changed.

use std::collections::VecDeque;

use rljob_config::outcome::Progress;

/// Reports are ignored for this long after the workers change, since they still reflect the time before the change.
const SETTLING_SECONDS: f64 = 4.;
/// Older samples are dropped as long as the remaining samples cover this many seconds and [`WINDOW_UPDATES`] updates.
const WINDOW_SECONDS: f64 = 90.;
const WINDOW_UPDATES: u64 = 50;
const MAX_SAMPLES: usize = 1000;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Rates {
    pub actors: u32,
    /// The job's training time at the end of the window.
    pub at: f64,
    /// The length of the window.
    pub seconds: f64,
    pub updates: u64,
    /// The rate at which actors take steps. Trained steps arrive in whole batches, which is too coarse for a starved
    /// job.
    pub steps_per_second: f64,
    /// The share of their time for which learners waited for data.
    pub starved: f64,
    /// The share of their time for which actors were working.
    pub busy: f64,
    pub policy_lag: f64,
}

#[derive(Clone, Copy, Debug)]
struct Sample {
    seconds: f64,
    updates: u64,
    actor_steps: u64,
    starved: f64,
    busy: f64,
    policy_lag: f64,
}

/// Identifies a set of workers. A change of either count resets the window.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Workers {
    actors: u32,
    learner_restarts: u64,
}

#[derive(Debug, Default)]
pub struct RateWindow {
    /// The current workers, and the job's training time when they last changed.
    workers: Option<(Workers, f64)>,
    samples: VecDeque<Sample>,
}

impl RateWindow {
    /// Adds a sample and returns the window's averages. `progress` is `None` if the job is not training normally, which
    /// resets the window. `actor_steps` is the running total of the actors' steps.
    pub fn add(&mut self, progress: Option<&Progress>, actors: u32, actor_steps: u64) -> Option<Rates> {
        let Some(progress) = progress.filter(|progress| progress.updates > 0 && actors > 0) else {
            *self = Self::default();
            return None;
        };
        let Progress { seconds, updates, policy_lag, .. } = *progress;
        let workers = Workers { actors, learner_restarts: progress.learner_restarts };
        let since = match self.workers {
            Some((before, since)) if before == workers => since,
            _ => {
                *self = Self { workers: Some((workers, seconds)), samples: VecDeque::new() };
                seconds
            }
        };
        let starved = progress.learner_time?.waiting;
        let busy = 1. - progress.actor_time?.idle;
        // Samples must be half a second apart, since the learners' clocks differ a little.
        if seconds >= since + SETTLING_SECONDS && self.samples.back().is_none_or(|last| seconds >= last.seconds + 0.5) {
            self.samples.push_back(Sample { seconds, updates, actor_steps, starved, busy, policy_lag });
        }
        let covers_window =
            |next: &Sample| seconds - next.seconds >= WINDOW_SECONDS && updates >= next.updates + WINDOW_UPDATES;
        while self.samples.len() > MAX_SAMPLES || self.samples.get(1).is_some_and(covers_window) {
            self.samples.pop_front();
        }

        let (first, last) = self.samples.front().zip(self.samples.back()).filter(|_| self.samples.len() > 1)?;
        let mean = |field: fn(&Sample) -> f64| self.samples.iter().map(field).sum::<f64>() / self.samples.len() as f64;
        Some(Rates {
            actors,
            at: last.seconds,
            seconds: last.seconds - first.seconds,
            updates: last.updates.saturating_sub(first.updates),
            steps_per_second: last.actor_steps.saturating_sub(first.actor_steps) as f64
                / (last.seconds - first.seconds),
            starved: mean(|sample| sample.starved),
            busy: mean(|sample| sample.busy),
            policy_lag: mean(|sample| sample.policy_lag),
        })
    }
}

#[cfg(test)]
mod tests {
    use rljob_config::outcome::{ActorTime, LearnerTime};

    use super::*;

    #[test]
    fn the_window_is_reset_when_workers_change_or_training_stops() {
        let (mut window, mut clock) = (RateWindow::default(), 0);
        let mut watch = |window: &mut RateWindow, seconds: u64, actors, learner_restarts, waiting| {
            let mut tick = || {
                clock += 1;
                let progress = Progress {
                    seconds: clock as f64,
                    updates: 10 * clock,
                    learner_restarts,
                    learner_time: Some(LearnerTime { waiting, ..LearnerTime::default() }),
                    actor_time: Some(ActorTime { idle: 0.25, ..ActorTime::default() }),
                    ..Progress::default()
                };
                window.add(Some(&progress), actors, 1000 * clock)
            };
            (0..seconds)
                .fold(None, |_, _| tick())
                .map(|rates| [rates.seconds, rates.steps_per_second, rates.starved, rates.busy])
        };
        assert_eq!(watch(&mut window, 100, 1, 0, 1.), Some([90., 1000., 1., 0.75]));
        assert_eq!(watch(&mut window, 5, 2, 0, 1.), None);
        assert_eq!(watch(&mut window, 3, 2, 0, 0.), Some([3., 1000., 0.25, 0.75]));
        assert_eq!(watch(&mut window, 5, 2, 1, 0.), None);
        window.add(None, 2, 0);
        assert_eq!(watch(&mut window, 5, 2, 1, 0.), None);
    }
}
