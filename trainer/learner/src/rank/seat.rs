//! A rank's side of the lobby: it keeps in touch with learner 0, and so learns when a generation begins and ends.
//!
//! Ranks never give up on each other. The runner decides that a learner is lost, and its replacement's arrival is
//! what frees the others from a collective in which it will never answer.

use std::{
    sync::{Arc, Mutex, PoisonError},
    time::{Duration, Instant},
};

use bytes::Bytes;
use rljob_proto::{
    auth::{ConnectError, Connection, Token},
    root_cause,
    v1::{Attendance, GetRequest, Roll, SetRequest, attendance::Standing, rendezvous_client::RendezvousClient},
};
use rljob_torch::Store;
use tokio::{runtime::Handle, sync::watch, time::timeout};
use tonic::{Code, Status};

use crate::{Learner, LearnerError, LearnerStatus, rpc::lobby};

const CALL_DEADLINE: Duration = Duration::from_secs(5);
const PAUSE: Duration = Duration::from_millis(100);

/// What learner 0 last said, and why it has not been heard since.
#[derive(Clone, Debug, Default)]
struct Heard {
    roll: Roll,
    silence: Option<String>,
}

pub struct Seat {
    attendance: watch::Sender<Attendance>,
    heard: watch::Sender<Heard>,
    client: Mutex<RendezvousClient<Connection>>,
    board: Arc<LearnerStatus>,
    runtime: Handle,
    /// A job's only rank needs no lobby.
    alone: bool,
}

/// A rank's membership of one generation, and the store through which that generation connects.
pub struct Term {
    pub generation: u64,
    /// Each learner's.
    pub doors: Vec<String>,
    pub attempts: Vec<u32>,
    seat: Arc<Seat>,
}

impl Seat {
    /// Call it inside the runtime.
    pub fn take(
        learner: &Learner,
        rank: u32,
        door: String,
        board: Arc<LearnerStatus>,
    ) -> Result<Arc<Self>, ConnectError> {
        let (token, address) = (learner.token.clone(), learner.learners[0].clone());
        let mut attempts = vec![0; learner.learners.len()];
        attempts[learner.index() as usize] = learner.attempt;
        let seat = Arc::new(Self {
            attendance: watch::Sender::new(Attendance { rank, attempts, door, ..Attendance::default() }),
            heard: watch::Sender::default(),
            client: Mutex::new(RendezvousClient::new(token.connect(&address)?)),
            board,
            runtime: Handle::current(),
            alone: learner.plan.world_size == 1,
        });
        if !seat.alone {
            tokio::spawn(seat.clone().keep_in_touch(token, address));
        }
        Ok(seat)
    }

    fn client(&self) -> RendezvousClient<Connection> {
        self.client.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    async fn keep_in_touch(self: Arc<Self>, token: Token, address: String) {
        let mut changes = self.attendance.subscribe();
        loop {
            let attendance =
                Attendance { busy_seconds: self.board.busy_seconds(), ..changes.borrow_and_update().clone() };
            let mut client = self.client();
            let answer = tokio::select! {
                _ = changes.changed() => continue,
                answer = timeout(CALL_DEADLINE, client.attend(attendance)) => answer,
            };
            match answer.unwrap_or_else(|_| Err(Status::deadline_exceeded("no answer"))) {
                Ok(roll) => _ = self.heard.send_replace(Heard { roll: roll.into_inner(), silence: None }),
                Err(status) if status.code() == Code::FailedPrecondition => {
                    return self.board.supersede(status.message().into());
                }
                Err(status) => {
                    self.heard.send_modify(|heard| heard.silence = Some(root_cause(&status)));
                    // A dead peer's connection may look open, and its name may have moved on to its replacement.
                    if let Ok(connection) = token.connect(&address) {
                        *self.client.lock().unwrap_or_else(PoisonError::into_inner) = RendezvousClient::new(connection);
                    }
                }
            }
            timeout(PAUSE, changes.changed()).await.ok();
        }
    }

    /// Leaves any generation, and waits for the next. `report` hears which rank is missing, and why if it is known.
    pub fn join(self: &Arc<Self>, report: impl Fn(u32, Option<&str>)) -> Result<Term, LearnerError> {
        self.board.check_standing()?;
        let Attendance { generation: left, attempts, .. } = self.attendance.borrow().clone();
        let roll = if self.alone {
            Roll { generation: lobby::generation(&attempts, left as u32 + 1), attempts, ..Roll::default() }
        } else {
            self.attendance.send_modify(|attendance| attendance.set_standing(Standing::Waiting));
            self.await_roll(left, report)?
        };
        self.attendance.send_modify(|attendance| {
            attendance.set_standing(Standing::Member);
            (attendance.generation, attendance.attempts) = (roll.generation, roll.attempts.clone());
        });
        Ok(Term { generation: roll.generation, doors: roll.doors, attempts: roll.attempts, seat: self.clone() })
    }

    fn await_roll(&self, left: u64, report: impl Fn(u32, Option<&str>)) -> Result<Roll, LearnerError> {
        let mut news = self.heard.subscribe();
        loop {
            let Heard { roll, silence } = news.borrow_and_update().clone();
            if roll.generation > left {
                return Ok(roll);
            }
            report(if silence.is_some() { 0 } else { roll.missing }, silence.as_deref());
            self.runtime.block_on(async { timeout(PAUSE, news.changed()).await.ok() });
            self.board.check_standing()?;
        }
    }

    /// Tells the others at once, so that none waits for this rank in the collective.
    pub fn leave(&self) {
        self.attendance.send_modify(|attendance| attendance.set_standing(Standing::Out));
    }
}

impl Term {
    /// Tries until `call` gives a value, `patience` runs out or the generation ends.
    fn repeat<T>(&self, patience: Duration, call: impl AsyncFn() -> Result<Option<T>, Status>) -> Option<T> {
        let deadline = Instant::now() + patience;
        self.seat.runtime.block_on(async {
            while !self.is_closed() {
                match timeout(CALL_DEADLINE, call()).await {
                    Ok(Ok(Some(value))) => return Some(value),
                    Ok(Err(status)) if status.code() == Code::Aborted => break,
                    _ if Instant::now() >= deadline => break,
                    _ => tokio::time::sleep(PAUSE).await,
                }
            }
            None
        })
    }
}

impl Store for Term {
    fn set(&self, key: &str, value: &[u8]) -> bool {
        let request = SetRequest { key: key.into(), value: Bytes::copy_from_slice(value), generation: self.generation };
        self.repeat(6 * CALL_DEADLINE, async || self.seat.client().set(request.clone()).await.map(Some)).is_some()
    }

    fn get(&self, key: &str, patience: Duration) -> Option<Vec<u8>> {
        let request = GetRequest { key: key.into(), generation: self.generation };
        let get = async || Ok(self.seat.client().get(request.clone()).await?.into_inner().value);
        self.repeat(patience, get).map(Vec::from)
    }

    fn is_closed(&self) -> bool {
        let seat = &self.seat;
        let is_left = || seat.attendance.borrow().standing() != Standing::Member;
        let has_ended = || seat.heard.borrow().roll.generation != self.generation;
        !seat.alone && (has_ended() || is_left() || seat.board.check_standing().is_err())
    }
}
