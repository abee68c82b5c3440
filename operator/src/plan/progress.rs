//! Copies the learners' figures into the status.

use rljob_crds::{outcome::Progress, status::Phase};

use super::Pass;
use crate::{cause::Cause, names::Role};

const MAX_BOTTLENECK_BYTES: usize = 32;

/// A learner's last word outranks a poll of the same update, and the figures never go back.
pub fn record(pass: &mut Pass) {
    let polled = pass.observed.reading.iter().map(|reading| (&reading.progress, reading.parameters));
    let last_words = pass.observed.of(Role::Learner).filter_map(|learner| learner.exit()).map(|exit| &exit.outcome);
    let last_words: Vec<_> = last_words.map(|outcome| (&outcome.progress, outcome.parameters)).collect();
    let is_final = !last_words.is_empty();
    // Of equals the last is taken, which makes it the first learner's.
    let figures = polled.chain(last_words.into_iter().rev());

    let status = &mut pass.decision.status;
    let parameters = figures.clone().find_map(|(_, parameters)| parameters);
    status.parameters = parameters.map(storable).or(status.parameters);
    let furthest = figures.filter_map(|(progress, _)| progress.as_ref()).max_by_key(|progress| progress.updates);
    let Some(new) = furthest.map(presentable) else { return };
    let is_news = status.progress.as_ref().is_none_or(|old| {
        // The clock alone is no reason to write the status of a job that waits.
        new.updates >= old.updates && (is_final || *old != Progress { seconds: old.seconds, ..new.clone() })
    });
    if is_news {
        status.progress = Some(new);
    }
    if status.phase == Phase::Pending {
        status.phase = Phase::Running;
        pass.inform(Cause::new("Training", "training has begun"));
    }
}

/// The API server would refuse a whole status for one number that JSON or an int64 cannot hold.
fn presentable(progress: &Progress) -> Progress {
    let rounded = |value: f64| Some((value * 100.0).round() / 100.0).filter(|it| it.is_finite()).unwrap_or_default();
    Progress {
        env_steps: storable(progress.env_steps),
        updates: storable(progress.updates),
        steps_per_second: rounded(progress.steps_per_second),
        mean_return: progress.mean_return.filter(|value| value.is_finite()),
        policy_lag: rounded(progress.policy_lag),
        bottleneck: progress.bottleneck.clone().filter(|stage| stage.len() <= MAX_BOTTLENECK_BYTES),
        seconds: rounded(progress.seconds),
        episodes: storable(progress.episodes),
        skipped_updates: storable(progress.skipped_updates),
    }
}

fn storable(count: u64) -> u64 {
    count.min(i64::MAX.unsigned_abs())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{Scene, progress};

    #[test]
    fn figures_advance_and_never_go_back() {
        let mut scene = Scene::training();
        for (reported, shown) in [(20, 20), (15, 20), (21, 21)] {
            scene.reading().progress = Some(progress(reported));
            assert_eq!(scene.plan().status.progress, Some(progress(shown)));
        }
    }

    #[test]
    fn the_clock_alone_changes_no_status() {
        let mut scene = Scene::training();
        let before = scene.job.status.clone();
        scene.reading().progress.as_mut().unwrap().seconds += 5.0;
        assert_eq!(scene.plan().status, before);
    }

    #[test]
    fn figures_that_json_cannot_hold_are_left_out() {
        let mut scene = Scene::training();
        let odd = Progress { mean_return: Some(f64::NAN), policy_lag: f64::INFINITY, ..progress(20) };
        scene.reading().progress = Some(odd);
        let shown = scene.plan().status.progress.unwrap();
        assert_eq!((shown.updates, shown.mean_return, shown.policy_lag), (20, None, 0.0));
    }
}
