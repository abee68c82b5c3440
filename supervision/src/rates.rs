//! Averages a job's throughput and utilization over the time since its workers last changed.

use std::collections::VecDeque;

use rljob_config::outcome::Progress;

/// Reports are ignored for this long after the workers change, since they still reflect the time before the change.
const SETTLING_SECONDS: f64 = 4.;
/// Older samples are dropped as long as the remaining samples cover this many seconds and [`WINDOW_UPDATES`] updates.
const SPAN: (f64, u64) = (90., 50);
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
    taken: u64,
    levels: [f64; 3],
}

#[derive(Debug, Default)]
pub struct RateWindow {
    /// The current workers, and the job's training time when they last changed.
    crew: Option<((u32, u64), f64)>,
    samples: VecDeque<Sample>,
}

impl RateWindow {
    /// Adds a sample and returns the window's averages. `progress` is `None` if the job is not training normally, which
    /// resets the window. `actor_steps` is the running total of the actors' steps.
    pub fn add(&mut self, progress: Option<&Progress>, actors: u32, taken: u64) -> Option<Rates> {
        let Some(progress) = progress.filter(|progress| progress.updates > 0 && actors > 0) else {
            *self = Self::default();
            return None;
        };
        let Progress { seconds, updates, policy_lag, .. } = *progress;
        let crew = (actors, progress.learner_restarts);
        let since = match self.crew {
            Some((before, since)) if before == crew => since,
            _ => {
                *self = Self { crew: Some((crew, seconds)), samples: VecDeque::new() };
                seconds
            }
        };
        let levels = [progress.learner_time?.waiting, 1. - progress.actor_time?.idle, policy_lag];
        // Samples must be half a second apart, since the learners' clocks differ a little.
        if seconds >= since + SETTLING_SECONDS && self.samples.back().is_none_or(|last| seconds >= last.seconds + 0.5) {
            self.samples.push_back(Sample { seconds, updates, taken, levels });
        }
        let is_spare = |next: &Sample| seconds - next.seconds >= SPAN.0 && updates >= next.updates + SPAN.1;
        while self.samples.len() > MAX_SAMPLES || self.samples.get(1).is_some_and(is_spare) {
            self.samples.pop_front();
        }

        let (first, last) = self.samples.front().zip(self.samples.back()).filter(|_| self.samples.len() > 1)?;
        let mean =
            |level: usize| self.samples.iter().map(|it| it.levels[level]).sum::<f64>() / self.samples.len() as f64;
        Some(Rates {
            actors,
            at: last.seconds,
            seconds: last.seconds - first.seconds,
            updates: last.updates.saturating_sub(first.updates),
            steps_per_second: last.taken.saturating_sub(first.taken) as f64 / (last.seconds - first.seconds),
            starved: mean(0),
            busy: mean(1),
            policy_lag: mean(2),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use rljob_config::outcome::{ActorTime, LearnerTime};

    #[test]
    fn a_measure_starts_again_with_any_change_of_workers_and_any_trouble() {
        let (mut gauge, mut clock) = (RateWindow::default(), 0);
        let mut watch = |gauge: &mut RateWindow, seconds: u64, actors, learner_restarts, waiting| {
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
                gauge.add(Some(&progress), actors, 1000 * clock)
            };
            (0..seconds).fold(None, |_, _| tick()).map(|it| [it.seconds, it.steps_per_second, it.starved, it.busy])
        };
        assert_eq!(watch(&mut gauge, 100, 1, 0, 1.), Some([90., 1000., 1., 0.75]));
        assert_eq!(watch(&mut gauge, 5, 2, 0, 1.), None);
        assert_eq!(watch(&mut gauge, 3, 2, 0, 0.), Some([3., 1000., 0.25, 0.75]));
        assert_eq!(watch(&mut gauge, 5, 2, 1, 0.), None);
        gauge.add(None, 2, 0);
        assert_eq!(watch(&mut gauge, 5, 2, 1, 0.), None);
    }
}
