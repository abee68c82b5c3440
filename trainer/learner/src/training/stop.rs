//! The conditions that stop training.

use rljob_config::{
    outcome::{Outcome, Progress},
    worker::Limits,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StopReason {
    MeanReturn,
    EnvSteps,
    Seconds,
    Suspend,
}

impl StopReason {
    /// All reasons in order of precedence. If several apply at once, the first is reported.
    pub const ALL: [Self; 4] = [Self::MeanReturn, Self::EnvSteps, Self::Seconds, Self::Suspend];

    /// Returns the reason to stop, if any. `full_window_return` is the mean return, once enough episodes have ended.
    pub fn reached(limits: &Limits, progress: &Progress, full_window_return: Option<f64>) -> Option<Self> {
        match limits.reached(progress.env_steps, progress.seconds, full_window_return) {
            Some("meanReturn") => Some(Self::MeanReturn),
            Some("envSteps") => Some(Self::EnvSteps),
            Some(_) => Some(Self::Seconds),
            None => limits.suspend.then_some(Self::Suspend),
        }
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
            let mean_return = rljob_checkpoint::full_window_return(vec![10.; episodes].iter());
            StopReason::reached(&limits, &Progress { env_steps, seconds, ..Progress::default() }, mean_return)
        };
        assert_eq!(reached(99, 999, 4.9), None);
        assert_eq!(reached(99, 999, 5.), Some(StopReason::Seconds));
        assert_eq!(reached(99, 1000, 5.), Some(StopReason::EnvSteps));
        assert_eq!(reached(100, 1000, 5.), Some(StopReason::MeanReturn));
    }
}
