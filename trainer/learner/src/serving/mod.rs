//! The serving thread. It alone holds the state of all sessions, and hears of everything as an [`Event`].

mod credits;
mod demand;
mod inference;
mod lockstep;
mod pipeline;
mod queue;
mod roster;
mod stations;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use flume::{Receiver, RecvTimeoutError, Sender};
use rljob_agent::Position;
use rljob_core::{BoxError, space::Spaces, unrolls::Shape};
use rljob_proto::{
    ProtocolError,
    v1::{Delivery, Evaluate, Finish, Hello, from_actor::Message, from_learner},
};
use tonic::Status;

use self::{
    pipeline::Pipeline,
    roster::{MAX_SLOTS, Roster},
    stations::{Groups, Stations},
};
pub use self::{
    roster::{Outbox, SessionId},
    stations::largest_batch,
};
use crate::{Learner, LearnerError, LearnerStatus, board::Published, feed::Feed};

/// When this many events are waiting, sessions stop being read.
pub const EVENT_QUEUE: usize = 1024;

/// How often the board is told who owes unrolls, and the most that it is told of.
const STOCKTAKING: Duration = Duration::from_secs(1);
const MAX_DEBTORS: usize = 1000;

/// Of what the model takes from actors.
#[derive(Clone, Copy, Debug)]
pub struct Sizes {
    pub shape: Shape,
    /// Values and statistics.
    pub gradient: (usize, usize),
}

#[derive(Debug)]
pub enum Event {
    Opened {
        session: SessionId,
        outbox: Outbox,
    },
    Message {
        session: SessionId,
        message: Message,
    },
    /// With what the actor should be told, if it is still listening.
    Closed {
        session: SessionId,
        refusal: Option<Status>,
    },
    Published {
        weights: Published,
        position: Position,
        sizes: Sizes,
    },
    /// A batch is back from a station's thread.
    Inferred(Result<Groups, BoxError>),
    /// Training is over, and the final weights are published.
    Evaluate,
    Finish,
}

pub struct Dispatcher {
    learner: Learner,
    board: Arc<LearnerStatus>,
    /// Credits bound this queue.
    feed: Sender<Feed>,
    events: Sender<Event>,
    roster: Roster,
    /// The first actor's, with the agents in each of its environments.
    spaces: Option<(Spaces, u32)>,
    /// Built when the first weights are published.
    pipeline: Option<Pipeline>,
}

impl Dispatcher {
    pub fn new(learner: &Learner, board: Arc<LearnerStatus>, feed: Sender<Feed>, events: Sender<Event>) -> Self {
        Self { learner: learner.clone(), board, feed, events, roster: Roster::default(), spaces: None, pipeline: None }
    }

    pub fn run(mut self, events: &Receiver<Event>) -> Result<(), LearnerError> {
        let mut stocktaking = Instant::now();
        loop {
            if Instant::now() >= stocktaking {
                self.take_stock();
                stocktaking = Instant::now() + STOCKTAKING;
            }
            // Events that are already there join a batch even when its time is up.
            let batch_closes = self.pipeline.as_ref().and_then(Pipeline::deadline);
            let event = events.recv_deadline(batch_closes.unwrap_or(stocktaking));
            let timed_out = match event {
                Ok(Event::Finish) | Err(RecvTimeoutError::Disconnected) => break,
                Ok(event) => self.handle(event).map(|()| false)?,
                Err(RecvTimeoutError::Timeout) => batch_closes.is_some(),
            };
            if let Some(pipeline) = &mut self.pipeline {
                if timed_out || pipeline.batch_is_full() {
                    pipeline.infer(&mut self.roster)?;
                }
                pipeline.grant(&mut self.roster)?;
            }
        }
        for (_, session) in self.roster.sessions() {
            session.outbox.send([from_learner::Message::Finish(Finish {})]);
        }
        Ok(())
    }

    fn handle(&mut self, event: Event) -> Result<(), LearnerError> {
        match event {
            Event::Opened { session, outbox } => self.roster.open(session, outbox),
            Event::Message { session, message } => match self.receive(session, message) {
                Err(error) => {
                    tracing::warn!(%error, "refusing an actor");
                    self.close(session, Some(Status::invalid_argument(error.0)));
                }
                Ok(()) if self.roster.get(session).is_some_and(|it| it.leaving && it.grants == 0) => {
                    self.close(session, None);
                }
                Ok(()) => {}
            },
            Event::Closed { session, refusal } => self.close(session, refusal),
            Event::Published { weights, position, sizes } => self.prepare(&weights, sizes)?.publish(weights, position),
            Event::Inferred(groups) => {
                self.pipeline.as_mut().expect("stations belong to a pipeline").answer(groups, &mut self.roster)?;
            }
            Event::Evaluate => {
                let evaluate = from_learner::Message::Evaluate(Evaluate {});
                self.roster.sessions().for_each(|(_, session)| session.outbox.send([evaluate.clone()]));
            }
            Event::Finish => unreachable!("it ends the loop"),
        }
        Ok(())
    }

    /// The pipeline, made ready for the generation of these weights.
    fn prepare(&mut self, weights: &Published, sizes: Sizes) -> Result<&mut Pipeline, LearnerError> {
        let pipeline = match self.pipeline.take() {
            Some(pipeline) if pipeline.generation() == weights.generation => pipeline,
            Some(mut pipeline) => {
                for session in pipeline.restart(&self.learner, weights) {
                    self.close(session, Some(Status::unavailable("the learners have re-formed")));
                }
                pipeline
            }
            None => {
                let (spaces, agents) = self.spaces.as_ref().expect("weights come from a model, which needs the spaces");
                let (plan, feed) = (&self.learner.plan, self.feed.clone());
                let settings = &self.board.settle(self.learner.settings.clone());
                let open = || Stations::new(settings, spaces, &plan.inference, &self.board, &self.events);
                let stations = (!plan.inference.is_empty()).then(open).transpose()?;
                Pipeline::new(&self.learner, sizes, (spaces, *agents as usize), stations, weights, feed)
            }
        };
        Ok(self.pipeline.insert(pipeline))
    }

    fn take_stock(&mut self) {
        let owing = self.roster.sessions().filter(|(_, session)| session.grants > 0);
        let mut debtors: Vec<_> = owing.filter_map(|(_, session)| Some(session.hello.as_ref()?.actor)).collect();
        debtors.extend(self.pipeline.as_ref().and_then(Pipeline::absentee));
        debtors.sort_unstable();
        debtors.truncate(MAX_DEBTORS);
        let health = self.pipeline.is_some().then(|| self.roster.health());
        let mut notes = self.board.notes();
        (notes.debtors, notes.actor_health) = (debtors, health);
        if self.pipeline.as_mut().is_none_or(Pipeline::keeps_up) {
            notes.served_at = Some(Instant::now());
        }
    }

    fn receive(&mut self, id: SessionId, message: Message) -> Result<(), ProtocolError> {
        // A session that was refused may still have messages in the queue.
        let Some(session) = self.roster.get(id) else { return Ok(()) };
        session.heard = Instant::now();
        match (message, &session.hello, &mut self.pipeline) {
            (Message::Hello(hello), None, _) => self.greet(id, hello),
            (Message::Leave(_), Some(_), _) => {
                self.roster.retire(id);
                Ok(())
            }
            (Message::Step(step), Some(_), Some(pipeline)) => pipeline.step(id, step, &mut self.roster),
            (Message::Delivery(chunk), Some(_), Some(pipeline)) => match session.assembler.push::<Delivery>(&chunk)? {
                Some(delivery) => pipeline.deliver(id, delivery, &mut self.roster),
                None => Ok(()),
            },
            _ => Err(ProtocolError::new("a session has one hello, and then only answers to grants")),
        }
    }

    fn greet(&mut self, id: SessionId, mut hello: Hello) -> Result<(), ProtocolError> {
        if !(1..=MAX_SLOTS).contains(&hello.slots) || !(1..=hello.group_size).contains(&hello.agents) {
            return Err(ProtocolError(format!(
                "an actor needs 1 to {MAX_SLOTS} slots, and environments in its groups"
            )));
        }
        let spaces = Spaces::try_from(hello.spaces.take().unwrap_or_default())?;
        match &self.spaces {
            Some((known, _)) if *known != spaces => {
                return Err(ProtocolError(format!(
                    "this actor has {spaces}, but the job has {known}, or other bounds"
                )));
            }
            Some((_, agents)) if *agents != hello.agents => {
                return Err(ProtocolError(format!("this actor has {} agents, but the job has {agents}", hello.agents)));
            }
            Some(_) => {}
            None => {
                self.board.notes().digest.agent_names.clone_from(&hello.agent_names);
                self.feed.send(Feed::Spaces(spaces.clone())).ok();
                self.spaces = Some((spaces, hello.agents));
            }
        }
        tracing::info!(actor = hello.actor, "an actor joined");
        self.board.notes().digest.frames_per_step = hello.frames_per_step;
        self.roster.admit(id, hello);
        self.note_actors();
        Ok(())
    }

    fn note_actors(&self) {
        let mut hellos = self.roster.sessions().filter_map(|(_, session)| session.hello.as_ref());
        let mut notes = self.board.notes();
        (notes.actors, notes.has_first_actor) = (self.roster.actors, hellos.any(|hello| hello.actor == 0));
    }

    fn close(&mut self, id: SessionId, refusal: Option<Status>) {
        let Some(session) = self.roster.remove(id) else { return };
        if let Some(status) = refusal {
            session.outbox.refuse(status);
        }
        let Some(Hello { actor, .. }) = session.hello else { return };
        tracing::info!(actor, unfilled_grants = session.grants, "an actor left");
        self.note_actors();
        self.pipeline.iter_mut().for_each(|pipeline| pipeline.abandon(id, actor));
    }
}
