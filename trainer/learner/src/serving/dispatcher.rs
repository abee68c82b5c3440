//! The event loop of the serving thread. It is the only owner of the sessions' state, which therefore needs no lock.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use flume::{Receiver, RecvTimeoutError, Sender};
use rljob_core::{frames::FrameStack, space::Spaces};
use rljob_proto::{
    ProtocolError,
    v1::{Delivery, Evaluate, Finish, Hello, from_actor::Message, from_learner},
};
use tonic::Status;

use super::{
    actor_registry::{ActorRegistry, MAX_REPORTED_ACTORS, MAX_SLOTS, SessionId},
    event::{Event, ModelSizes},
    inference_workers::InferenceWorkers,
    pipeline::Pipeline,
};
use crate::{
    batch::RankMessage, config::LearnerConfig, error::LearnerError, status::LearnerStatus, weights::PublishedWeights,
};

/// How often the health of actors and inference is written to the status.
const HEALTH_REPORT_INTERVAL: Duration = Duration::from_secs(1);

pub struct Dispatcher {
    /// The configuration in the view of the latest generation, once the learner `has_joined` one.
    learner: LearnerConfig,
    has_joined: bool,
    status: Arc<LearnerStatus>,
    /// This channel is unbounded, but credits limit the number of batches in it.
    to_rank: Sender<RankMessage>,
    /// The sender through which inference threads return their results to this thread.
    events: Sender<Event>,
    actors: ActorRegistry,
    /// The first actor's spaces and its number of agents in each environment. All other actors must match both.
    spaces: Option<(Spaces, u32)>,
    /// The pipeline is built when the first weights are published.
    pipeline: Option<Pipeline>,
}

impl Dispatcher {
    pub fn new(
        learner: &LearnerConfig,
        status: Arc<LearnerStatus>,
        to_rank: Sender<RankMessage>,
        events: Sender<Event>,
    ) -> Self {
        let actors = ActorRegistry::default();
        Self {
            learner: learner.clone(),
            has_joined: false,
            status,
            to_rank,
            events,
            actors,
            spaces: None,
            pipeline: None,
        }
    }

    /// Handles events until [`Event::Finish`], and then tells all actors to exit.
    pub fn run(mut self, events: &Receiver<Event>) -> Result<(), LearnerError> {
        let mut next_health_report = Instant::now();
        loop {
            if Instant::now() >= next_health_report {
                self.report_health();
                next_health_report = Instant::now() + HEALTH_REPORT_INTERVAL;
            }
            // `recv_deadline` returns a queued event even after the deadline, so queued steps still join the batch.
            let inference_deadline = self.pipeline.as_ref().and_then(Pipeline::inference_deadline);
            let inference_is_due = match events.recv_deadline(inference_deadline.unwrap_or(next_health_report)) {
                Ok(Event::Finish) | Err(RecvTimeoutError::Disconnected) => break,
                Ok(event) => {
                    self.handle(event)?;
                    false
                }
                Err(RecvTimeoutError::Timeout) => inference_deadline.is_some(),
            };
            if let Some(pipeline) = &mut self.pipeline {
                if inference_is_due || pipeline.inference_batch_is_full() {
                    pipeline.run_inference(&mut self.actors)?;
                }
                pipeline.send_grants(&mut self.actors)?;
            }
        }
        self.actors.broadcast(&from_learner::Message::Finish(Finish {}));
        Ok(())
    }

    fn handle(&mut self, event: Event) -> Result<(), LearnerError> {
        match event {
            Event::Opened { session, outbox } => self.actors.open(session, outbox),
            Event::Message { session, message, stacks } => match self.handle_message(session, message, stacks) {
                Err(error) => {
                    tracing::warn!(%error, "refusing an actor");
                    self.close_session(session, Some(Status::invalid_argument(error.0)));
                }
                Ok(()) if self.actors.is_drained(session) => self.close_session(session, None),
                Ok(()) => {}
            },
            Event::Closed { session, rejection } => self.close_session(session, rejection),
            Event::GenerationBegan { learner, generation } => self.begin_generation(*learner, generation),
            Event::WeightsPublished { weights, counters, sizes } => {
                let pipeline = self.pipeline.take().map_or_else(|| self.build_pipeline(&weights, sizes), Ok)?;
                self.pipeline.insert(pipeline).publish(weights, counters);
            }
            Event::InferenceDone(result) => {
                let pipeline = self.pipeline.as_mut().expect("inference workers belong to a pipeline");
                pipeline.send_actions(result, &mut self.actors)?;
            }
            Event::Evaluate => self.actors.broadcast(&from_learner::Message::Evaluate(Evaluate {})),
            Event::Finish => unreachable!("this event ends the loop"),
        }
        Ok(())
    }

    /// Tells the actors of the view, and closes the sessions whose grants are from an earlier generation.
    fn begin_generation(&mut self, learner: LearnerConfig, generation: u64) {
        self.learner = learner;
        self.has_joined = true;
        self.actors.broadcast(&self.view_message());
        let sessions = self.pipeline.as_mut().map(|pipeline| pipeline.reset(&self.learner, generation));
        for session in sessions.into_iter().flatten() {
            self.close_session(session, Some(Status::unavailable("the learners have re-formed")));
        }
        self.actors.divide_slots(self.learner.plan.view.size());
    }

    fn view_message(&self) -> from_learner::Message {
        from_learner::Message::View(self.learner.plan.view.clone().into())
    }

    fn build_pipeline(&self, weights: &PublishedWeights, sizes: ModelSizes) -> Result<Pipeline, LearnerError> {
        let (spaces, agents) = self.spaces.as_ref().expect("weights come from a model, which needs the spaces");
        let settings = self.status.with_run_defaults(self.learner.settings.clone());
        let devices = &self.learner.plan.inference;
        let workers = if devices.is_empty() {
            None
        } else {
            Some(InferenceWorkers::start(&settings, spaces, devices, &self.status, &self.events)?)
        };
        Ok(Pipeline::new(&self.learner, sizes, spaces, *agents as usize, workers, weights, self.to_rank.clone()))
    }

    fn report_health(&mut self) {
        let mut pending_actors = self.actors.actors_with_open_grants();
        pending_actors.extend(self.pipeline.as_ref().and_then(Pipeline::missing_lockstep_actor));
        pending_actors.sort_unstable();
        pending_actors.truncate(MAX_REPORTED_ACTORS);
        let actor_health = self.pipeline.is_some().then(|| self.actors.health());
        let inference_is_responsive = self.pipeline.as_mut().is_none_or(Pipeline::check_inference_responsive);
        self.status.set_serving_health(pending_actors, actor_health, inference_is_responsive);
    }

    fn handle_message(
        &mut self,
        id: SessionId,
        message: Message,
        stacks: Option<Vec<FrameStack>>,
    ) -> Result<(), ProtocolError> {
        // A session that was rejected may still have messages in the queue.
        let Some(session) = self.actors.get_mut(id) else { return Ok(()) };
        session.last_seen = Instant::now();
        match (message, &session.hello, &mut self.pipeline) {
            (Message::Hello(hello), None, _) => self.handle_hello(id, hello),
            (Message::Leave(_), Some(_), _) => {
                self.actors.drain(id);
                Ok(())
            }
            (Message::Step(step), Some(_), Some(pipeline)) => pipeline.handle_step(id, step, stacks, &mut self.actors),
            (Message::Delivery(chunk), Some(_), Some(pipeline)) => match session.assembler.push::<Delivery>(&chunk)? {
                Some(delivery) => pipeline.handle_delivery(id, delivery, &mut self.actors),
                None => Ok(()),
            },
            _ => Err(ProtocolError::new("a session has one hello, and then only answers to grants")),
        }
    }

    fn handle_hello(&mut self, id: SessionId, mut hello: Hello) -> Result<(), ProtocolError> {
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
                self.status.set_agent_names(hello.agent_names.clone());
                self.to_rank.send(RankMessage::Spaces(spaces.clone())).ok();
                self.spaces = Some((spaces, hello.agents));
            }
        }
        tracing::info!(actor = hello.actor, "an actor joined");
        self.status.set_frames_per_step(hello.frames_per_step);
        let view = self.has_joined.then(|| self.view_message());
        self.actors.get_mut(id).into_iter().for_each(|session| session.outbox.send(view.clone()));
        self.actors.register(id, hello);
        self.report_connected_actors();
        Ok(())
    }

    fn report_connected_actors(&self) {
        let has_evaluator = self.actors.session_of(0).is_some();
        self.status.set_connected_actors(self.actors.count, has_evaluator);
    }

    fn close_session(&mut self, id: SessionId, rejection: Option<Status>) {
        let Some(session) = self.actors.remove(id) else { return };
        if let Some(error) = rejection {
            session.outbox.reject(error);
        }
        let Some(Hello { actor, .. }) = session.hello else { return };
        tracing::info!(actor, unfilled_grants = session.open_grants, "an actor left");
        self.report_connected_actors();
        if let Some(pipeline) = &mut self.pipeline {
            pipeline.cancel_grants(id, actor);
        }
    }
}
