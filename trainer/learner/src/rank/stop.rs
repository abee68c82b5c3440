//! When learners stop.

use rljob_crds::{
    outcome::{Outcome, Progress},
    worker::Limits,
};

use super::progress::RETURN_WINDOW;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Limit {
    MeanReturn,
    EnvSteps,
    Seconds,
    Suspend,
}

impl Limit {
    /// In the order of preference, for limits that are reached together.
    pub const ALL: [Self; 4] = [Self::MeanReturn, Self::EnvSteps, Self::Seconds, Self::Suspend];

    pub fn reached(limits: &Limits, progress: &Progress) -> Option<Self> {
        let mean_return = progress.mean_return.filter(|_| progress.episodes >= RETURN_WINDOW as u64);
        Self::ALL.into_iter().find(|limit| match limit {
            Self::MeanReturn => limits.mean_return.zip(mean_return).is_some_and(|(goal, mean)| mean >= goal),
            Self::EnvSteps => limits.env_steps.is_some_and(|steps| progress.env_steps >= steps),
            Self::Seconds => limits.seconds.is_some_and(|seconds| progress.seconds >= seconds),
            Self::Suspend => limits.suspend,
        })
    }

    pub fn outcome(self, progress: &Progress) -> Outcome {
        let (reason, field) = match self {
            Self::MeanReturn => (Outcome::MEAN_RETURN_REACHED, "meanReturn"),
            Self::EnvSteps => (Outcome::ENV_STEPS_REACHED, "envSteps"),
            Self::Seconds => (Outcome::SECONDS_REACHED, "seconds"),
            Self::Suspend => return Outcome::failure(Outcome::SUSPENDED, "the job was suspended", true),
        };
        let Progress { env_steps, seconds, mean_return, .. } = progress;
        let result = mean_return.map_or("no episode ended".into(), |mean| format!("the mean return is {mean:.1}"));
        Outcome::success(reason, format!("reached stop.{field} after {env_steps} steps and {seconds:.1} s; {result}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mean_return_counts_only_over_a_full_window_and_then_comes_first() {
        let limits = Limits { env_steps: Some(1000), mean_return: Some(10.), seconds: Some(5.), ..Limits::default() };
        let reached = |episodes, env_steps, seconds| {
            Limit::reached(
                &limits,
                &Progress { episodes, env_steps, seconds, mean_return: Some(10.), ..Progress::default() },
            )
        };
        assert_eq!(reached(99, 999, 4.9), None);
        assert_eq!(reached(99, 999, 5.), Some(Limit::Seconds));
        assert_eq!(reached(99, 1000, 5.), Some(Limit::EnvSteps));
        assert_eq!(reached(100, 1000, 5.), Some(Limit::MeanReturn));
    }
}
