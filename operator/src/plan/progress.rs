//! Copies the progress that learners report into the status.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use rljob_config::outcome::{MAX_WARNINGS, Progress, RETURN_WINDOW, ReplayProgress, Score};
use rljob_crds::status::Phase;

use super::{
    conditions,
    context::{Context, after},
    membership,
};
use crate::cause::{Cause, sanitize};

pub const ENVIRONMENT_RESTARTED: &str = "EnvironmentRestarted";
/// The minimum time between two `EnvironmentRestarted` Events. The status still counts every restart.
const RESTART_WARNING_SECONDS: i64 = 60;
/// After this long without an update, a job's throughput is reported as 0.
const IDLE_SECONDS: i64 = 30;
const MAX_BOTTLENECK_BYTES: usize = 32;

/// Records the most recent progress. A learner's exit outcome takes precedence over a poll of the same update, and the
/// progress goes back only when the learners do.
pub fn record(context: &mut Context) {
    let polled = context.observed.poll_result.iter().map(|poll_result| (&poll_result.progress, poll_result.parameters));
    let outcomes =
        membership::members(context).into_iter().filter_map(|learner| learner.exit()).map(|exit| &exit.outcome);
    let outcomes: Vec<_> = outcomes.map(|outcome| (&outcome.progress, outcome.parameters)).collect();
    let is_final = !outcomes.is_empty();
    // `max_by_key` takes the last of equal items, so the outcomes are reversed to prefer the first learner's.
    let reports = polled.chain(outcomes.into_iter().rev());

    let status = &mut context.decision.status;
    let parameters = reports.clone().find_map(|(_, parameters)| parameters);
    status.parameters = parameters.map(clamp_to_i64).or(status.parameters);
    let furthest = reports.filter_map(|(progress, _)| progress.as_ref()).max_by_key(|progress| progress.recency());
    let Some(mut new) = furthest.map(sanitize_progress) else { return reset_idle_throughput(context) };
    // While a job waits, the clock and the values that only decay with it are not a reason to write the status.
    if let Some(old) = status.progress.as_ref().filter(|old| old.recency() == new.recency() && !is_final) {
        let Progress { seconds, policy_lag, learner_time, actor_time, .. } = *old;
        let is_idle = status.quiet_since.as_ref().is_some_and(|since| context.now >= after(since.0, IDLE_SECONDS));
        let steps_per_second = if is_idle { 0. } else { old.steps_per_second };
        let bottleneck = old.bottleneck.clone();
        new = Progress { seconds, steps_per_second, policy_lag, bottleneck, learner_time, actor_time, ..new };
    }
    // A termination message may have had no room for the warnings.
    if let Some(old) = status.progress.as_ref().filter(|_| is_final && new.warnings.is_empty()) {
        new.warnings.clone_from(&old.warnings);
    }
    // Learners that resume after a suspension may be behind the progress that their predecessors reported.
    let is_newer =
        status.phase == Phase::Pending || status.progress.as_ref().is_none_or(|old| new.recency() >= old.recency());
    let before = status.progress.as_ref().map(|old| old.updates);
    let now = new.updates;
    let has_advanced = status.progress.as_ref().is_none_or(|old| old.work_done() != new.work_done());
    if is_newer {
        status.progress = Some(new);
    }
    // An exit outcome alone does not move a resumed job to `Running`.
    if status.phase == Phase::Pending && (!is_final || before.is_none()) {
        status.phase = Phase::Running;
        context.inform(Cause::new("Training", "training has begun"));
    }
    if is_newer && has_advanced {
        context.decision.status.quiet_since = Some(Time(context.now));
        conditions::set_stalled(context, None);
        if let Some(before) = before.filter(|&before| before > now) {
            let message = format!("no learner had the state of update {before}, so the job is back at update {now}");
            context.warn(Cause::new("RolledBack", message));
        }
    }
    warn_of_restarts(context);
    publish_warnings(context);
}

fn publish_warnings(context: &mut Context) {
    let warnings =
        |progress: &Option<Progress>| progress.as_ref().map(|progress| progress.warnings.clone()).unwrap_or_default();
    let known = warnings(&context.job.status.progress);
    for warning in warnings(&context.decision.status.progress).into_iter().filter(|warning| !known.contains(warning)) {
        context.warn(Cause::new("TrainerWarning", warning));
    }
}

/// Sets the throughput to 0 if no learner reports and there has been no update for [`IDLE_SECONDS`].
fn reset_idle_throughput(context: &mut Context) {
    let status = &context.decision.status;
    let has_throughput = status.progress.as_ref().is_some_and(|progress| progress.steps_per_second > 0.);
    let since = status.quiet_since.as_ref().filter(|_| has_throughput).map(|since| since.0);
    if since.is_some_and(|since| !context.requeue_if_before(after(since, IDLE_SECONDS))) {
        context.decision.status.progress.iter_mut().for_each(|progress| progress.steps_per_second = 0.);
    }
}

fn warn_of_restarts(context: &mut Context) {
    let before = context.job.status.progress.as_ref().map_or(0, |progress| progress.environment_restarts);
    let Some(progress) =
        context.decision.status.progress.as_ref().filter(|progress| progress.environment_restarts > before)
    else {
        return;
    };
    if context.observed.last_restart_warning.is_none_or(|time| context.now >= after(time, RESTART_WARNING_SECONDS)) {
        let error = progress.last_environment_error.as_deref().unwrap_or("see the actors' logs");
        let message = format!("an environment was restarted ({} so far): {error}", progress.environment_restarts);
        context.warn(Cause::new(ENVIRONMENT_RESTARTED, message));
    }
}

/// Returns progress that is safe to store. The API server would reject a whole status for one number that JSON or an
/// int64 cannot hold.
fn sanitize_progress(progress: &Progress) -> Progress {
    let rounded =
        |value: f64| Some((value * 100.0).round() / 100.0).filter(|value| value.is_finite()).unwrap_or_default();
    let means = |means: &BTreeMap<String, f64>| {
        let shown = means.iter().filter(|(_, mean)| mean.is_finite()).take(RETURN_WINDOW);
        shown.map(|(name, &mean)| (sanitize(name), mean)).collect()
    };
    Progress {
        env_steps: clamp_to_i64(progress.env_steps),
        frames: clamp_to_i64(progress.frames),
        updates: clamp_to_i64(progress.updates),
        steps_per_second: rounded(progress.steps_per_second),
        mean_return: progress.mean_return.filter(|value| value.is_finite()),
        policy_lag: rounded(progress.policy_lag),
        bottleneck: progress.bottleneck.clone().filter(|stage| stage.len() <= MAX_BOTTLENECK_BYTES),
        seconds: rounded(progress.seconds),
        episodes: clamp_to_i64(progress.episodes),
        skipped_updates: clamp_to_i64(progress.skipped_updates),
        learners: progress.learners,
        learner_restarts: clamp_to_i64(progress.learner_restarts),
        environment_restarts: clamp_to_i64(progress.environment_restarts),
        last_environment_error: progress.last_environment_error.as_deref().map(sanitize),
        episode_length: progress.episode_length.map(rounded),
        agent_returns: means(&progress.agent_returns),
        warnings: progress.warnings.iter().take(MAX_WARNINGS).map(|warning| sanitize(warning)).collect(),
        info: means(&progress.info),
        evaluation: progress.evaluation.as_ref().filter(|score| score.mean_return.is_finite()).map(|score| Score {
            mean_return: score.mean_return,
            episodes: clamp_to_i64(score.episodes),
            updates: clamp_to_i64(score.updates),
            episode_length: score.episode_length.map(rounded),
            agent_returns: means(&score.agent_returns),
            info: means(&score.info),
            unfinished: clamp_to_i64(score.unfinished),
        }),
        all_reduce_bytes_per_second: progress.all_reduce_bytes_per_second.map(clamp_to_i64),
        micro_batch_size: progress.micro_batch_size,
        learner_time: progress.learner_time.map(|time| time.map(rounded)),
        actor_time: progress.actor_time.map(|time| time.map(rounded)),
        replay: progress.replay.map(|replay| ReplayProgress {
            size: clamp_to_i64(replay.size),
            samples_per_insert: Some(replay.samples_per_insert).filter(|ratio| ratio.is_finite()).unwrap_or_default(),
        }),
    }
}

pub fn clamp_to_i64(count: u64) -> u64 {
    count.min(i64::MAX.unsigned_abs())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{Fixture, progress};

    #[test]
    fn progress_advances_and_never_goes_back() {
        let mut fixture = Fixture::training();
        for (reported, shown) in [(20, 20), (15, 20), (21, 21)] {
            fixture.poll_result().progress = Some(progress(reported));
            assert_eq!(fixture.plan().status.progress, Some(progress(shown)));
        }
    }

    #[test]
    fn progress_goes_back_with_a_warning_when_new_learners_resume_from_a_checkpoint() {
        let mut fixture = Fixture::training();
        fixture.poll_result().progress = Some(Progress { learner_restarts: 2, ..progress(4) });
        let decision = fixture.plan();
        assert_eq!((decision.warnings(), decision.status.progress.as_ref().unwrap().updates), (vec!["RolledBack"], 4));
    }

    #[test]
    fn a_job_with_no_learner_to_ask_shows_no_speed_after_a_while() {
        let mut fixture = Fixture::training();
        fixture.poll_result().progress = Some(Progress { steps_per_second: 9., ..progress(20) });
        fixture.plan();
        fixture.observed.poll_result = None;
        for (seconds, speed) in [(IDLE_SECONDS - 1, 9.), (1, 0.)] {
            fixture.wait(seconds);
            assert_eq!(fixture.plan().status.progress.unwrap().steps_per_second, speed);
        }
    }

    #[test]
    fn the_clock_alone_changes_no_status() {
        let mut fixture = Fixture::training();
        let before = fixture.job.status.clone();
        fixture.poll_result().progress = Some(Progress { seconds: 5., steps_per_second: 0.5, ..progress(10) });
        assert_eq!(fixture.plan().status, before);
    }

    #[test]
    fn numbers_that_json_cannot_hold_are_left_out() {
        let mut fixture = Fixture::training();
        let odd = Progress {
            mean_return: Some(f64::NAN),
            policy_lag: f64::INFINITY,
            info: [("profit".into(), f64::NAN), ("trades".into(), 3.0)].into(),
            evaluation: Some(Score { mean_return: f64::INFINITY, episodes: 1, updates: 1, ..Score::default() }),
            replay: Some(ReplayProgress { size: u64::MAX, samples_per_insert: f64::NAN }),
            ..progress(20)
        };
        fixture.poll_result().progress = Some(odd);
        let shown = fixture.plan().status.progress.unwrap();
        assert_eq!((shown.updates, shown.mean_return, shown.policy_lag), (20, None, 0.0));
        assert_eq!(shown.replay, Some(ReplayProgress { size: i64::MAX.unsigned_abs(), samples_per_insert: 0. }));
        assert_eq!((shown.info, shown.evaluation), ([("trades".into(), 3.0)].into(), None));
    }

    #[test]
    fn a_rise_in_environment_restarts_is_a_warning_at_most_once_a_minute() {
        let mut fixture = Fixture::training();
        let report = |fixture: &mut Fixture, restarts| {
            let last_environment_error = Some(format!("ValueError: {restarts}"));
            fixture.poll_result().progress =
                Some(Progress { environment_restarts: restarts, last_environment_error, ..progress(10) });
            let decision = fixture.plan();
            assert_eq!(decision.status.progress.unwrap().environment_restarts, restarts);
            decision
                .events
                .into_iter()
                .filter(|event| event.warning)
                .map(|event| event.cause.message)
                .collect::<Vec<_>>()
        };
        assert_eq!(report(&mut fixture, 1), ["an environment was restarted (1 so far): ValueError: 1"]);
        fixture.observed.last_restart_warning = Some(fixture.now);
        fixture.wait(RESTART_WARNING_SECONDS - 1);
        assert!(report(&mut fixture, 2).is_empty());
        fixture.wait(1);
        assert!(report(&mut fixture, 2).is_empty());
        assert_eq!(report(&mut fixture, 5), ["an environment was restarted (5 so far): ValueError: 5"]);
    }
}
