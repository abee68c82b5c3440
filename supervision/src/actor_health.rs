//! Tracks across polls which actors contribute to training.

use std::{collections::BTreeMap, time::Instant};

use crate::poll_result::ActorHealth;
use rljob_crds::spec::MAX_ACTORS;

use rljob_proto::v1;

#[derive(Default)]
pub struct ActorWatch {
    since: Option<Instant>,
    last_connected: BTreeMap<u32, Instant>,
}

impl ActorWatch {
    /// Merges one report from every learner. Without reports the tracker is reset, since an actor may have connected
    /// and disconnected unobserved.
    pub fn add(&mut self, accounts: Option<Vec<v1::ActorHealth>>, now: Instant) -> Option<ActorHealth> {
        let Some(accounts) = accounts.filter(|accounts| !accounts.is_empty()) else {
            *self = Self::default();
            return None;
        };
        let mut health =
            ActorHealth { watched: (now - *self.since.get_or_insert(now)).as_secs_f64(), ..Default::default() };
        for account in accounts {
            health.connected.extend(account.connected.into_iter().filter(|&actor| actor < MAX_ACTORS));
            for (actor, seconds) in account.silent {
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
        let (mut watch, start) = (ActorWatch::default(), Instant::now());
        let mut add = |seconds, connected: Option<[&[u32]; 2]>| {
            let account = |connected: &[u32]| v1::ActorHealth { connected: connected.into(), ..Default::default() };
            watch.add(connected.map(|each| each.map(account).into()), start + Duration::from_secs(seconds))
        };
        add(0, Some([&[0, 1, 2], &[0, 1, 2]]));
        add(5, Some([&[0], &[0, 1]]));
        let health = add(20, Some([&[0], &[0]])).unwrap();
        assert_eq!((health.disconnected, health.watched), ([(1, 15.), (2, 20.)].into(), 20.));
        assert_eq!(add(25, None), None);
        assert!(add(30, Some([&[0], &[0]])).unwrap().disconnected.is_empty());
    }
}
