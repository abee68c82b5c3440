//! The server side of rendezvous, which tracks the members of the job's collective.
//!
//! Learner 0 holds this state in memory only. A new learner 0 rebuilds it from the ranks' heartbeats.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use bytes::Bytes;
use rljob_config::wait::{Stage, WaitReason};
use rljob_proto::v1::{Heartbeat, RendezvousState, heartbeat::Phase};
use tonic::Status;

use crate::status::LONG_WAIT;

/// The longest time that a call waits for a change. It is therefore also the interval between a rank's heartbeats.
pub const LONG_POLL_TIMEOUT: Duration = Duration::from_secs(1);

/// The limits of the store. A rank sets only a few keys, each with a few bytes for each of its peers.
const MAX_KEYS: usize = 1 << 16;
const MAX_ENTRY_BYTES: usize = 1 << 16;
const MAX_PROBE_ADDRESS_BYTES: usize = 64;

/// Returns the number of the `round`th generation that one attempt of learner 0 has formed.
pub fn generation_number(attempts: &[u32], round: u32) -> u64 {
    attempts.iter().copied().fold(0, u32::saturating_add) as u64 * (1 << 32) + u64::from(round)
}

/// Returns the number of learner restarts before `generation`, which is the sum of its learners' attempt numbers.
pub fn restarts(generation: u64) -> u64 {
    generation >> 32
}

/// What the server knows of one rank, from its last heartbeat.
#[derive(Clone, Debug)]
struct Participant {
    /// Whether the rank is waiting for the next generation.
    waiting: bool,
    probe_address: String,
    last_seen: Instant,
    /// Whether the rank has been computing for longer than [`LONG_WAIT`].
    busy: bool,
}

#[derive(Debug)]
pub struct RendezvousServer {
    /// One entry for each rank. It is `None` until the newest attempt of that rank sends a heartbeat.
    participants: Vec<Option<Participant>>,
    /// The highest known attempt number of each learner.
    attempts: Vec<u32>,
    /// The number of generations that this server has formed.
    rounds: u32,
    /// The current generation, or 0 while there is none.
    generation: u64,
    /// The key-value store of the current generation.
    store: HashMap<String, Bytes>,
}

impl RendezvousServer {
    pub fn new(learners: usize, world_size: usize) -> Self {
        Self {
            participants: vec![None; world_size],
            attempts: vec![0; learners],
            rounds: 0,
            generation: 0,
            store: HashMap::new(),
        }
    }

    pub fn generation(&self) -> u64 {
        self.generation
    }

    fn ranks_per_learner(&self) -> usize {
        self.participants.len() / self.attempts.len()
    }

    /// Applies a heartbeat, which may end the current generation or form the next one.
    pub fn record_heartbeat(&mut self, heartbeat: &Heartbeat, now: Instant) -> Result<(), Status> {
        let rank = heartbeat.rank as usize;
        let ranks_per_learner = self.ranks_per_learner();
        if rank >= self.participants.len() || heartbeat.attempts.len() != self.attempts.len() {
            return Err(Status::invalid_argument("this job has other ranks or learners"));
        }
        if heartbeat.probe_address.len() > MAX_PROBE_ADDRESS_BYTES {
            return Err(Status::invalid_argument("a probe address is one IP address and port"));
        }

        // A later attempt of any learner ends the generation, and replaces that learner's ranks.
        for (learner, &attempt) in heartbeat.attempts.iter().enumerate() {
            if attempt > self.attempts[learner] {
                self.attempts[learner] = attempt;
                self.participants[learner * ranks_per_learner..][..ranks_per_learner].fill(None);
                self.generation = 0;
            }
        }
        let learner = rank / ranks_per_learner;
        let (attempt, newest) = (heartbeat.attempts[learner], self.attempts[learner]);
        if attempt < newest {
            let message = format!("attempt {attempt} has been replaced by attempt {newest}");
            return Err(Status::failed_precondition(message));
        }

        // A rank that leaves the generation ends it. A rank that names an earlier one has not seen this one yet.
        if heartbeat.phase() != Phase::Member && heartbeat.generation >= self.generation {
            self.generation = 0;
        }
        self.participants[rank] = Some(Participant {
            waiting: heartbeat.phase() == Phase::Waiting && self.generation == 0,
            probe_address: heartbeat.probe_address.clone(),
            last_seen: now,
            busy: heartbeat.busy_seconds > LONG_WAIT.as_secs_f64(),
        });
        if self.generation == 0 && self.missing_rank().is_none() {
            self.form_generation();
        }
        Ok(())
    }

    fn form_generation(&mut self) {
        self.rounds += 1;
        self.generation = generation_number(&self.attempts, self.rounds);
        self.store.clear();
        for participant in self.participants.iter_mut().flatten() {
            participant.waiting = false;
        }
    }

    /// Returns a rank that is not yet waiting for the next generation. It prefers the rank that best explains the
    /// delay: first one that has never connected, then one that is silent or busy.
    fn missing_rank(&self) -> Option<usize> {
        if let Some(rank) = self.participants.iter().position(Option::is_none) {
            return Some(rank);
        }
        if let Some((rank, _)) = self.straggler(Instant::now())
            && !self.is_waiting(rank)
        {
            return Some(rank);
        }
        (0..self.participants.len()).find(|&rank| !self.is_waiting(rank))
    }

    fn is_waiting(&self, rank: usize) -> bool {
        self.participants[rank].as_ref().is_some_and(|participant| participant.waiting)
    }

    /// Returns the response to a heartbeat.
    pub fn state(&self, with_probe_addresses: bool) -> RendezvousState {
        let mut state =
            RendezvousState { generation: self.generation, attempts: self.attempts.clone(), ..Default::default() };
        if self.generation == 0 {
            state.missing_rank = self.missing_rank().unwrap_or(0) as u32;
        } else if with_probe_addresses {
            let first_ranks = self.participants.iter().step_by(self.ranks_per_learner()).flatten();
            state.probe_addresses = first_ranks.map(|participant| participant.probe_address.clone()).collect();
        }
        state
    }

    /// Returns a rank whose heartbeats have stopped, or else one that has been computing for long, with a description.
    fn straggler(&self, now: Instant) -> Option<(usize, &'static str)> {
        let is_silent = |participant: &Participant| {
            now.saturating_duration_since(participant.last_seen) > LONG_WAIT + LONG_POLL_TIMEOUT
        };
        if let Some(rank) = self.find_rank(is_silent) {
            return Some((rank, "has gone silent"));
        }
        self.find_rank(|participant| participant.busy).map(|rank| (rank, "is still computing"))
    }

    fn find_rank(&self, predicate: impl Fn(&Participant) -> bool) -> Option<usize> {
        self.participants.iter().position(|participant| participant.as_ref().is_some_and(&predicate))
    }

    /// Describes the rank that keeps the others waiting in the collective, if there is one.
    pub fn wait_reason(&self, now: Instant) -> Option<WaitReason> {
        let (rank, description) = self.straggler(now).filter(|_| self.generation > 0)?;
        let learner = (rank / self.ranks_per_learner()) as u32;
        let what = format!("rank {rank} of learner {learner}, which {description}");
        Some(WaitReason { stage: Stage::Training, what, learners: vec![learner], actors: Vec::new() })
    }

    fn ensure_current(&self, generation: u64) -> Result<(), Status> {
        if generation == self.generation { Ok(()) } else { Err(Status::aborted("the generation has ended")) }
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
    use tonic::Code;

    use super::*;

    /// Returns the server's generation after the heartbeat.
    fn heartbeat(
        server: &mut RendezvousServer,
        rank: u32,
        attempts: [u32; 2],
        phase: Phase,
        generation: u64,
    ) -> Result<u64, Code> {
        let heartbeat =
            Heartbeat { rank, attempts: attempts.into(), phase: phase.into(), generation, ..Heartbeat::default() };
        server.record_heartbeat(&heartbeat, Instant::now()).map(|()| server.generation).map_err(|status| status.code())
    }

    fn server_in_first_generation() -> RendezvousServer {
        let mut server = RendezvousServer::new(2, 2);
        assert_eq!(heartbeat(&mut server, 1, [0, 0], Phase::Waiting, 0), Ok(0));
        assert_eq!(heartbeat(&mut server, 0, [0, 0], Phase::Waiting, 0), Ok(1));
        server
    }

    #[test]
    fn a_generation_ends_when_a_rank_leaves_it_but_not_when_a_rank_has_not_seen_it_yet() {
        let mut server = server_in_first_generation();
        server.set(1, "key".into(), "value".into()).unwrap();
        assert_eq!(heartbeat(&mut server, 1, [0, 0], Phase::Waiting, 0), Ok(1));
        assert_eq!(heartbeat(&mut server, 1, [0, 0], Phase::Waiting, 1), Ok(0));
        assert_eq!(server.get(1, "key").unwrap_err().code(), Code::Aborted);
        assert_eq!(heartbeat(&mut server, 0, [0, 0], Phase::Member, 1), Ok(0));
        assert_eq!(heartbeat(&mut server, 0, [0, 0], Phase::Waiting, 1), Ok(2));
        assert_eq!(server.get(2, "key").unwrap(), None);
    }

    #[test]
    fn a_replacement_ends_the_generation_and_its_predecessor_is_rejected() {
        let mut server = server_in_first_generation();
        assert_eq!(heartbeat(&mut server, 1, [0, 1], Phase::Waiting, 0), Ok(0));
        assert_eq!(heartbeat(&mut server, 1, [0, 0], Phase::Member, 1), Err(Code::FailedPrecondition));
        assert_eq!(heartbeat(&mut server, 0, [0, 0], Phase::Waiting, 1).map(restarts), Ok(1));
    }

    #[test]
    fn learner_0_learns_from_the_others_that_it_was_replaced() {
        let mut server = server_in_first_generation();
        assert_eq!(heartbeat(&mut server, 1, [1, 0], Phase::Waiting, 1), Ok(0));
        assert_eq!(heartbeat(&mut server, 0, [0, 0], Phase::Waiting, 1), Err(Code::FailedPrecondition));
    }

    #[test]
    fn a_rank_that_goes_silent_is_named() {
        let mut server = server_in_first_generation();
        let later = Instant::now() + Duration::from_secs(60);
        assert_eq!(server.wait_reason(Instant::now()), None);
        let alive = Heartbeat { attempts: vec![0, 0], phase: Phase::Member.into(), ..Heartbeat::default() };
        server.record_heartbeat(&alive, later).unwrap();
        assert_eq!(server.wait_reason(later).unwrap().what, "rank 1 of learner 1, which has gone silent");
    }
}
