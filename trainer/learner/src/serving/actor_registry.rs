//! The sessions of the connected actors, and the order in which they get grants.
//!
//! Each actor offers a number of *slots*. A slot can hold one open grant. The members of a view divide the slots.

use std::{
    collections::{HashMap, VecDeque},
    time::Instant,
};

use flume::{Receiver, Sender};
use rljob_proto::{
    chunks::Assembler,
    v1::{ActorHealth, Hello, from_learner::Message},
};
use tonic::Status;

use crate::status::LONG_WAIT;

/// The largest number of slots that one actor may offer.
pub const MAX_SLOTS: u32 = 4096;
/// The largest number of actors that the status lists as pending or as silent.
pub const MAX_REPORTED_ACTORS: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SessionId(pub u64);

/// Messages that are sent with no other message between them, as the chunks of one set of weights must be.
pub type MessageGroup = Vec<Result<Message, Status>>;

/// The queue of messages to one actor. It needs no bound, because each open grant has at most one entry in it.
#[derive(Debug)]
pub struct Outbox(Sender<MessageGroup>);

impl Outbox {
    pub fn new() -> (Self, Receiver<MessageGroup>) {
        let (sender, receiver) = flume::unbounded();
        (Self(sender), receiver)
    }

    /// Queues `messages`. If the actor has disconnected they are dropped, and an `Event::Closed` follows shortly.
    pub fn send(&self, messages: impl IntoIterator<Item = Message>) {
        self.0.send(messages.into_iter().map(Ok).collect()).ok();
    }

    /// Ends the actor's stream with an error.
    pub fn reject(self, error: Status) {
        self.0.send(vec![Err(error)]).ok();
    }
}

#[derive(Debug)]
pub struct Session {
    pub outbox: Outbox,
    /// The actor's first message, once it has arrived.
    pub hello: Option<Hello>,
    /// The generation and version of the last weights that were sent to the actor.
    pub sent_weights: Option<(u64, u64)>,
    pub open_grants: usize,
    /// When the actor last sent a message, or last got a grant while it had no open grant.
    pub last_seen: Instant,
    /// Whether the actor has asked for no more grants.
    draining: bool,
    pub assembler: Assembler,
}

#[derive(Debug, Default)]
pub struct ActorRegistry {
    sessions: HashMap<SessionId, Session>,
    /// The session of each idle slot. The slot that has been idle longest is first, so that no actor is starved.
    idle_slots: VecDeque<SessionId>,
    /// The number of actors that have sent their hello.
    pub count: usize,
    pub total_slots: usize,
    /// The sum of the group sizes of all slots.
    pub total_environments: usize,
    /// The number of other learners that the actors serve.
    other_learners: u32,
}

impl ActorRegistry {
    /// Adds a session whose actor has not sent its hello yet.
    pub fn open(&mut self, id: SessionId, outbox: Outbox) {
        let session = Session {
            outbox,
            hello: None,
            sent_weights: None,
            open_grants: 0,
            last_seen: Instant::now(),
            draining: false,
            assembler: Assembler::default(),
        };
        self.sessions.insert(id, session);
    }

    /// Records a session's hello, which makes its slots available for grants.
    pub fn register(&mut self, id: SessionId, hello: Hello) {
        let Some(session) = self.sessions.get_mut(&id) else { return };
        let slots = hello.slots.div_ceil(self.other_learners + 1) as usize;
        self.idle_slots.extend(std::iter::repeat_n(id, if session.draining { 0 } else { slots }));
        self.count += 1;
        self.total_slots += slots;
        self.total_environments += slots * hello.group_size as usize;
        session.hello = Some(hello);
    }

    pub fn remove(&mut self, id: SessionId) -> Option<Session> {
        let session = self.sessions.remove(&id)?;
        if let Some(hello) = &session.hello {
            let slots = hello.slots.div_ceil(self.other_learners + 1) as usize;
            self.idle_slots.retain(|&other| other != id);
            self.count -= 1;
            self.total_slots -= slots;
            self.total_environments -= slots * hello.group_size as usize;
        }
        Some(session)
    }

    /// Takes this learner's part of each actor's slots, as one of `learners`. No grant may be open.
    pub fn divide_slots(&mut self, learners: u32) {
        let mut sessions = std::mem::take(&mut self.sessions);
        let hellos: Vec<_> =
            sessions.iter_mut().filter_map(|(&id, session)| Some((id, session.hello.take()?))).collect();
        *self = Self { sessions, other_learners: learners - 1, ..Self::default() };
        hellos.into_iter().for_each(|(id, hello)| self.register(id, hello));
    }

    pub fn get_mut(&mut self, id: SessionId) -> Option<&mut Session> {
        self.sessions.get_mut(&id)
    }

    /// Returns the session of the actor with the index `actor`.
    pub fn session_of(&self, actor: u32) -> Option<SessionId> {
        let is_match = |session: &Session| session.hello.as_ref().is_some_and(|hello| hello.actor == actor);
        self.sessions.iter().find(|(_, session)| is_match(session)).map(|(&id, _)| id)
    }

    /// Sends `message` to every session.
    pub fn broadcast(&self, message: &Message) {
        for session in self.sessions.values() {
            session.outbox.send([message.clone()]);
        }
    }

    /// Returns the index and session of each actor that has sent its hello.
    fn registered(&self) -> impl Iterator<Item = (u32, &Session)> {
        self.sessions.values().filter_map(|session| Some((session.hello.as_ref()?.actor, session)))
    }

    pub fn actors_with_open_grants(&self) -> Vec<u32> {
        self.registered().filter(|(_, session)| session.open_grants > 0).map(|(actor, _)| actor).collect()
    }

    /// Lists the connected actors, and those that have an open grant but have been silent for long.
    pub fn health(&self) -> ActorHealth {
        let silent = self
            .registered()
            .filter(|(_, session)| session.open_grants > 0 && session.last_seen.elapsed() > LONG_WAIT)
            .map(|(actor, session)| (actor, session.last_seen.elapsed().as_secs_f64()));
        ActorHealth {
            connected: self.registered().map(|(actor, _)| actor).collect(),
            silent: silent.take(MAX_REPORTED_ACTORS).collect(),
        }
    }

    /// Calls `grant_size` with the group size of the slot that has been idle longest. If that returns a number of
    /// unrolls, marks the slot as busy and returns its session with that number.
    pub fn acquire_slot(&mut self, grant_size: impl FnOnce(usize) -> Option<usize>) -> Option<(SessionId, usize)> {
        let hello = self.sessions.get(self.idle_slots.front()?)?.hello.as_ref()?;
        let unrolls = grant_size(hello.group_size as usize)?;
        Some((self.idle_slots.pop_front()?, unrolls))
    }

    pub fn release_slot(&mut self, id: SessionId) {
        if self.sessions.get(&id).is_some_and(|session| !session.draining) {
            self.idle_slots.push_back(id);
        }
    }

    /// Stops offering a session's slots for new grants.
    pub fn drain(&mut self, id: SessionId) {
        self.idle_slots.retain(|&other| other != id);
        if let Some(session) = self.sessions.get_mut(&id) {
            session.draining = true;
        }
    }

    /// Returns true if the session is draining and has filled all of its grants.
    pub fn is_drained(&self, id: SessionId) -> bool {
        self.sessions.get(&id).is_some_and(|session| session.draining && session.open_grants == 0)
    }
}
