//! Tracks across polls which actors contribute to training.

use std::{collections::BTreeMap, time::Instant};

use rljob_crds::spec::MAX_ACTORS;
use rljob_proto::v1;

use crate::poll_result::ActorHealth;

#[derive(Default)]
pub struct ActorTracker {
    since: Option<Instant>,
    last_connected: BTreeMap<u32, Instant>,
}

impl ActorTracker {
    /// Merges one report from every learner. Without reports the tracker is reset, since an actor may have connected
    /// and disconnected unobserved.
    pub fn add(&mut self, reports: Option<Vec<v1::ActorHealth>>, now: Instant) -> Option<ActorHealth> {
        let Some(reports) = reports.filter(|reports| !reports.is_empty()) else {
            *self = Self::default();
            return None;
        };
        let mut health =
            ActorHealth { tracked_seconds: (now - *self.since.get_or_insert(now)).as_secs_f64(), ..Default::default() };
        for report in reports {
            health.connected.extend(report.connected.into_iter().filter(|&actor| actor < MAX_ACTORS));
            for (actor, seconds) in report.silent {
                let longest = health.silent.entry(actor).or_default();
                *longest = longest.max(seconds);
            }
        }
        self.last_connected.extend(health.connected.iter().map(|&actor| (actor, now)));
        let gone = self.last_connected.iter().filter(|(actor, _)| !health.connected.contains(actor));
        health.disconnected = gone.map(|(&actor, &seen)| (actor, (now - seen).as_secs_f64())).collect();
        Some(health)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn an_actor_is_disconnected_from_when_any_learner_last_had_it() {
        let (mut tracker, start) = (ActorTracker::default(), Instant::now());
        let mut add = |seconds, connected: Option<[&[u32]; 2]>| {
            let report = |connected: &[u32]| v1::ActorHealth { connected: connected.into(), ..Default::default() };
            tracker.add(connected.map(|each| each.map(report).into()), start + Duration::from_secs(seconds))
        };
        add(0, Some([&[0, 1, 2], &[0, 1, 2]]));
        add(5, Some([&[0], &[0, 1]]));
        let health = add(20, Some([&[0], &[0]])).unwrap();
        assert_eq!((health.disconnected, health.tracked_seconds), ([(1, 15.), (2, 20.)].into(), 20.));
        assert_eq!(add(25, None), None);
        assert!(add(30, Some([&[0], &[0]])).unwrap().disconnected.is_empty());
    }
}
