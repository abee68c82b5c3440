//! The server side of rendezvous: the [`Coordinator`], the store of its generation, and what is known of each rank.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use bytes::Bytes;
use rljob_config::wait::{Stage, WaitReason};
use rljob_membership::rendezvous::{self, Coordinator, Participant, Phase};
use rljob_proto::v1::{Heartbeat, RendezvousState, heartbeat};
use tonic::Status;

use crate::status::LONG_WAIT;

/// The longest time that a call waits for a change. It is therefore also the interval between a rank's heartbeats.
pub const LONG_POLL_TIMEOUT: Duration = Duration::from_secs(1);

/// The limits of the store. A rank sets only a few keys, each with a few bytes for each of its peers.
const MAX_KEYS: usize = 1 << 16;
const MAX_ENTRY_BYTES: usize = 1 << 16;
const MAX_PROBE_ADDRESS_BYTES: usize = 64;

/// What the server knows of one rank, from its last heartbeat.
#[derive(Clone, Debug)]
struct Rank {
    probe_address: String,
    last_seen: Instant,
    /// Whether the rank has been computing for longer than [`LONG_WAIT`].
    busy: bool,
}

#[derive(Debug, Default)]
pub struct RendezvousServer {
    coordinator: Coordinator,
    /// The members of the view that is coordinated.
    members: Vec<u32>,
    /// One entry for each rank of that view. It is `None` until the rank sends a heartbeat.
    ranks: Vec<Option<Rank>>,
    /// The key-value store of the current generation.
    store: HashMap<String, Bytes>,
}

impl RendezvousServer {
    /// Returns the current generation, or 0 while there is none.
    pub fn generation(&self) -> u64 {
        self.coordinator.generation().map_or(0, u64::from)
    }

    fn ranks_per_learner(&self) -> usize {
        (self.ranks.len() / self.members.len().max(1)).max(1)
    }

    /// Moves on to the view that `host`, this learner's first rank, knows.
    pub fn follow(&mut self, host: &Participant) {
        if self.coordinator.follow(host) {
            self.members = host.view().members().collect();
            self.ranks = vec![None; self.coordinator.waiting().len()];
        }
    }

    /// Applies a heartbeat, which may end the current generation or form the next one.
    pub fn record_heartbeat(&mut self, heartbeat: &Heartbeat, now: Instant) -> Result<(), Status> {
        if heartbeat.probe_address.len() > MAX_PROBE_ADDRESS_BYTES {
            return Err(Status::invalid_argument("a probe address is one IP address and port"));
        }
        let phase = match heartbeat.phase() {
            heartbeat::Phase::Left => Phase::Left,
            heartbeat::Phase::Waiting => Phase::Waiting,
            heartbeat::Phase::Member => Phase::Member,
        };
        let (view, rank, before) = (heartbeat.view_number, heartbeat.rank, self.generation());
        if self.coordinator.record(rendezvous::Heartbeat { view, rank, phase, generation: heartbeat.generation.into() })
        {
            self.ranks[rank as usize] = Some(Rank {
                probe_address: heartbeat.probe_address.clone(),
                last_seen: now,
                busy: heartbeat.busy_seconds > LONG_WAIT.as_secs_f64(),
            });
        }
        if self.generation() != before {
            self.store.clear();
        }
        Ok(())
    }

    /// Returns a rank that is not yet waiting for the next generation. It prefers the rank that best explains the
    /// delay: first one that has never connected, then one that is silent or busy.
    fn missing_rank(&self) -> Option<usize> {
        let waiting = self.coordinator.waiting();
        let straggler = || self.straggler(Instant::now()).map(|(rank, _)| rank).filter(|&rank| !waiting[rank]);
        let any = || waiting.iter().position(|is_waiting| !is_waiting);
        self.ranks.iter().position(Option::is_none).or_else(straggler).or_else(any)
    }

    /// Returns the response to a heartbeat, without the view.
    pub fn state(&self, with_probe_addresses: bool) -> RendezvousState {
        let mut state = RendezvousState { generation: self.generation(), ..Default::default() };
        if state.generation == 0 {
            state.missing_rank = self.missing_rank().unwrap_or(0) as u32;
        } else if with_probe_addresses {
            let first_ranks = self.ranks.iter().step_by(self.ranks_per_learner()).flatten();
            state.probe_addresses = first_ranks.map(|rank| rank.probe_address.clone()).collect();
        }
        state
    }

    /// Returns a rank whose heartbeats have stopped, or else one that has been computing for long, with a description.
    fn straggler(&self, now: Instant) -> Option<(usize, &'static str)> {
        let is_silent = |rank: &Rank| now.saturating_duration_since(rank.last_seen) > LONG_WAIT + LONG_POLL_TIMEOUT;
        if let Some(rank) = self.find_rank(is_silent) {
            return Some((rank, "has gone silent"));
        }
        self.find_rank(|rank| rank.busy).map(|rank| (rank, "is still computing"))
    }

    fn find_rank(&self, predicate: impl Fn(&Rank) -> bool) -> Option<usize> {
        self.ranks.iter().position(|rank| rank.as_ref().is_some_and(&predicate))
    }

    /// Describes the rank that keeps the others waiting in the collective, if there is one.
    pub fn wait_reason(&self, now: Instant) -> Option<WaitReason> {
        let (rank, description) = self.straggler(now).filter(|_| self.generation() > 0)?;
        let learner = self.members[rank / self.ranks_per_learner()];
        let what = format!("rank {rank} of learner {learner}, which {description}");
        Some(WaitReason { stage: Stage::Training, what, learners: vec![learner], actors: Vec::new() })
    }

    fn ensure_current(&self, generation: u64) -> Result<(), Status> {
        if generation == self.generation() { Ok(()) } else { Err(Status::aborted("the generation has ended")) }
    }

    pub fn set(&mut self, generation: u64, key: String, value: Bytes) -> Result<(), Status> {
        self.ensure_current(generation)?;
        if key.len() + value.len() > MAX_ENTRY_BYTES || self.store.len() >= MAX_KEYS {
            let limits = format!("the store holds {MAX_KEYS} keys of {MAX_ENTRY_BYTES} bytes");
            return Err(Status::resource_exhausted(limits));
        }
        self.store.insert(key, value);
        Ok(())
    }

    pub fn get(&self, generation: u64, key: &str) -> Result<Option<Bytes>, Status> {
        self.ensure_current(generation)?;
        Ok(self.store.get(key).cloned())
    }
}

#[cfg(test)]
mod tests {
    use heartbeat::Phase;
    use rljob_membership::View;
    use tonic::Code;

    use super::*;

    const FIRST: u64 = (1 << 32) + 1;

    /// Returns the server's generation after the heartbeat.
    fn heartbeat(server: &mut RendezvousServer, rank: u32, phase: Phase, generation: u64, now: Instant) -> u64 {
        let heartbeat = Heartbeat { rank, view_number: 1, phase: phase.into(), generation, ..Heartbeat::default() };
        server.record_heartbeat(&heartbeat, now).unwrap();
        server.generation()
    }

    /// The view has learners 0 and 2.
    fn server_in_first_generation() -> RendezvousServer {
        let mut server = RendezvousServer::default();
        server.follow(&Participant::new(
            0,
            0,
            0,
            1,
            View { number: 1, member_since: vec![1, 0, 1], ..View::default() },
        ));
        assert_eq!([1, 0].map(|rank| heartbeat(&mut server, rank, Phase::Waiting, 0, Instant::now())), [0, FIRST]);
        server
    }

    #[test]
    fn a_generation_ends_when_a_rank_leaves_it_but_not_when_a_rank_has_not_seen_it_yet() {
        let (mut server, now) = (server_in_first_generation(), Instant::now());
        server.set(FIRST, "key".into(), "value".into()).unwrap();
        assert_eq!(heartbeat(&mut server, 1, Phase::Waiting, 0, now), FIRST);
        assert_eq!(heartbeat(&mut server, 1, Phase::Waiting, FIRST, now), 0);
        assert_eq!(server.get(FIRST, "key").unwrap_err().code(), Code::Aborted);
        assert_eq!(heartbeat(&mut server, 0, Phase::Member, FIRST, now), 0);
        assert_eq!(heartbeat(&mut server, 0, Phase::Waiting, FIRST, now), FIRST + 1);
        assert_eq!(server.get(FIRST + 1, "key").unwrap(), None);
    }

    #[test]
    fn a_rank_that_goes_silent_is_named() {
        let mut server = server_in_first_generation();
        let later = Instant::now() + Duration::from_secs(60);
        assert_eq!(server.wait_reason(Instant::now()), None);
        heartbeat(&mut server, 0, Phase::Member, FIRST, later);
        assert_eq!(server.wait_reason(later).unwrap().what, "rank 1 of learner 2, which has gone silent");
    }
}
