//! Who is in the job's collective. Learner 0 keeps this, and a new learner 0 rebuilds it from what ranks tell it.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use bytes::Bytes;
use rljob_config::wait::{Stage, WaitReason};
use rljob_proto::v1::{Attendance, Roll, attendance::Standing};
use tonic::Status;

use crate::board::NOTICEABLE;

/// A rank sets a handful of keys, of a few bytes for each of its peers.
const MAX_KEYS: usize = 1 << 16;
const MAX_ENTRY_BYTES: usize = 1 << 16;
const MAX_DOOR_BYTES: usize = 64;

/// The number of the `round`th generation that one learner 0 has formed.
pub fn generation(attempts: &[u32], round: u32) -> u64 {
    attempts.iter().copied().fold(0, u32::saturating_add) as u64 * (1 << 32) + u64::from(round)
}

/// The sum of the attempt numbers in a generation.
pub fn restarts(generation: u64) -> u64 {
    generation >> 32
}

#[derive(Clone, Debug)]
struct Seat {
    waiting: bool,
    door: String,
    seen: Instant,
    busy: bool,
}

#[derive(Debug)]
pub struct Lobby {
    /// By rank.
    seats: Vec<Option<Seat>>,
    /// The highest that is known for each learner.
    attempts: Vec<u32>,
    rounds: u32,
    /// 0 while there is none.
    generation: u64,
    /// What that generation's ranks have stored.
    values: HashMap<String, Bytes>,
}

impl Lobby {
    pub fn new(learners: usize, ranks: usize) -> Self {
        Self { seats: vec![None; ranks], attempts: vec![0; learners], rounds: 0, generation: 0, values: HashMap::new() }
    }

    pub fn generation(&self) -> u64 {
        self.generation
    }

    fn ranks_each(&self) -> usize {
        self.seats.len() / self.attempts.len()
    }

    pub fn attend(&mut self, attendance: &Attendance, now: Instant) -> Result<(), Status> {
        let (rank, each) = (attendance.rank as usize, self.ranks_each());
        if rank >= self.seats.len() || attendance.attempts.len() != self.attempts.len() {
            return Err(Status::invalid_argument("this job has other ranks or learners"));
        }
        if attendance.door.len() > MAX_DOOR_BYTES {
            return Err(Status::invalid_argument("a door is one address and port"));
        }
        for (learner, &attempt) in attendance.attempts.iter().enumerate() {
            if attempt > self.attempts[learner] {
                self.attempts[learner] = attempt;
                self.seats[learner * each..][..each].fill(None);
                self.generation = 0;
            }
        }
        let (own, newest) = (attendance.attempts[rank / each], self.attempts[rank / each]);
        if own < newest {
            return Err(Status::failed_precondition(format!("attempt {own} has been replaced by attempt {newest}")));
        }

        if attendance.standing() != Standing::Member && attendance.generation >= self.generation {
            self.generation = 0;
        }
        self.seats[rank] = Some(Seat {
            waiting: attendance.standing() == Standing::Waiting && self.generation == 0,
            door: attendance.door.clone(),
            seen: now,
            busy: attendance.busy_seconds > NOTICEABLE.as_secs_f64(),
        });
        if self.generation == 0 && self.missing().is_none() {
            self.rounds += 1;
            self.generation = generation(&self.attempts, self.rounds);
            self.values.clear();
            self.seats.iter_mut().flatten().for_each(|seat| seat.waiting = false);
        }
        Ok(())
    }

    fn missing(&self) -> Option<usize> {
        // One that has never come explains more than one that is on its way back.
        let absent = self.seats.iter().position(Option::is_none);
        absent
            .or_else(|| self.laggard(Instant::now()).map(|(rank, _)| rank).filter(|&rank| !self.is_waiting(rank)))
            .or_else(|| (0..self.seats.len()).find(|&rank| !self.is_waiting(rank)))
    }

    fn is_waiting(&self, rank: usize) -> bool {
        self.seats[rank].as_ref().is_some_and(|seat| seat.waiting)
    }

    pub fn roll(&self, with_doors: bool) -> Roll {
        let leaders = self.seats.iter().step_by(self.ranks_each()).flatten();
        Roll {
            generation: self.generation,
            attempts: self.attempts.clone(),
            doors: leaders.filter(|_| with_doors && self.generation > 0).map(|seat| seat.door.clone()).collect(),
            missing: if self.generation == 0 { self.missing().unwrap_or(0) as u32 } else { 0 },
        }
    }

    fn laggard(&self, now: Instant) -> Option<(usize, &'static str)> {
        let seats = || self.seats.iter().enumerate().filter_map(|(rank, seat)| Some((rank, seat.as_ref()?)));
        let silent = seats().find(|(_, seat)| now.saturating_duration_since(seat.seen) > NOTICEABLE + PULSE);
        let busy = || seats().find(|(_, seat)| seat.busy).map(|(rank, _)| (rank, "is still computing"));
        silent.map(|(rank, _)| (rank, "has gone silent")).or_else(busy)
    }

    /// The rank that the others wait for in the collective.
    pub fn hold(&self, now: Instant) -> Option<WaitReason> {
        let (rank, state) = self.laggard(now).filter(|_| self.generation > 0)?;
        let learner = (rank / self.ranks_each()) as u32;
        let what = format!("rank {rank} of learner {learner}, which {state}");
        Some(WaitReason { stage: Stage::Training, what, learners: vec![learner], actors: Vec::new() })
    }

    fn check(&self, generation: u64) -> Result<(), Status> {
        if generation == self.generation { Ok(()) } else { Err(Status::aborted("the group was dissolved")) }
    }

    pub fn set(&mut self, generation: u64, key: String, value: Bytes) -> Result<(), Status> {
        self.check(generation)?;
        if key.len() + value.len() > MAX_ENTRY_BYTES || self.values.len() >= MAX_KEYS {
            let limits = format!("the store holds {MAX_KEYS} keys of {MAX_ENTRY_BYTES} bytes");
            return Err(Status::resource_exhausted(limits));
        }
        self.values.insert(key, value);
        Ok(())
    }

    pub fn get(&self, generation: u64, key: &str) -> Result<Option<Bytes>, Status> {
        self.check(generation).map(|()| self.values.get(key).cloned())
    }
}

/// The longest that a call waits for news, and so the time between a rank's signs of life.
pub const PULSE: Duration = Duration::from_secs(1);

#[cfg(test)]
mod tests {
    use tonic::Code;

    use super::*;

    fn attend(
        lobby: &mut Lobby,
        rank: u32,
        attempts: [u32; 2],
        standing: Standing,
        generation: u64,
    ) -> Result<u64, Code> {
        let (attempts, standing) = (attempts.into(), standing.into());
        let attendance = Attendance { rank, attempts, standing, generation, ..Attendance::default() };
        lobby.attend(&attendance, Instant::now()).map(|()| lobby.generation).map_err(|status| status.code())
    }

    fn formed() -> Lobby {
        let mut lobby = Lobby::new(2, 2);
        assert_eq!(attend(&mut lobby, 1, [0, 0], Standing::Waiting, 0), Ok(0));
        assert_eq!(attend(&mut lobby, 0, [0, 0], Standing::Waiting, 0), Ok(1));
        lobby
    }

    #[test]
    fn a_generation_ends_when_a_rank_leaves_it_and_not_when_one_has_yet_to_hear_of_it() {
        let mut lobby = formed();
        lobby.set(1, "key".into(), "value".into()).unwrap();
        assert_eq!(attend(&mut lobby, 1, [0, 0], Standing::Waiting, 0), Ok(1));
        assert_eq!(attend(&mut lobby, 1, [0, 0], Standing::Waiting, 1), Ok(0));
        assert_eq!(lobby.get(1, "key").unwrap_err().code(), Code::Aborted);
        assert_eq!(attend(&mut lobby, 0, [0, 0], Standing::Member, 1), Ok(0));
        assert_eq!(attend(&mut lobby, 0, [0, 0], Standing::Waiting, 1), Ok(2));
        assert_eq!(lobby.get(2, "key").unwrap(), None);
    }

    #[test]
    fn a_replacement_ends_the_generation_and_shuts_its_predecessor_out() {
        let mut lobby = formed();
        assert_eq!(attend(&mut lobby, 1, [0, 1], Standing::Waiting, 0), Ok(0));
        assert_eq!(attend(&mut lobby, 1, [0, 0], Standing::Member, 1), Err(Code::FailedPrecondition));
        assert_eq!(attend(&mut lobby, 0, [0, 0], Standing::Waiting, 1).map(restarts), Ok(1));
    }

    #[test]
    fn a_learner_0_that_was_replaced_hears_so_from_the_others() {
        let mut lobby = formed();
        assert_eq!(attend(&mut lobby, 1, [1, 0], Standing::Waiting, 1), Ok(0));
        assert_eq!(attend(&mut lobby, 0, [0, 0], Standing::Waiting, 1), Err(Code::FailedPrecondition));
    }

    #[test]
    fn a_rank_that_goes_silent_is_named() {
        let (mut lobby, later) = (formed(), Instant::now() + Duration::from_secs(60));
        assert_eq!(lobby.hold(Instant::now()), None);
        let alive = Attendance { attempts: vec![0, 0], standing: Standing::Member.into(), ..Attendance::default() };
        lobby.attend(&alive, later).unwrap();
        assert_eq!(lobby.hold(later).unwrap().what, "rank 1 of learner 1, which has gone silent");
    }
}
