//! Turns each actor's stream into events for the serving thread, and answers its other calls from the board.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Instant,
};

use flume::{SendError, Sender};
use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use rljob_proto::{
    ATTEMPT_HEADER,
    stacking::FrameDecoder,
    v1::{
        ActorReport, Chunk, FromActor, FromLearner, GetOriginRequest, GetWeightsRequest, Origin, SendReportResponse,
        acting_server::Acting, from_actor::Message,
    },
};
use tonic::{Code, Request, Response, Status, Streaming};

use crate::{
    LearnerStatus,
    serving::{Event, Outbox, SessionId},
};

pub struct Service {
    board: Arc<LearnerStatus>,
    events: Sender<Event>,
    sessions: AtomicU64,
    attempt: u32,
}

impl Service {
    pub fn new(board: Arc<LearnerStatus>, events: Sender<Event>, attempt: u32) -> Self {
        Self { board, events, sessions: AtomicU64::new(0), attempt }
    }
}

#[tonic::async_trait]
impl Acting for Service {
    type SessionStream = BoxStream<'static, Result<FromLearner, Status>>;
    type GetWeightsStream = BoxStream<'static, Result<Chunk, Status>>;

    async fn get_origin(&self, _: Request<GetOriginRequest>) -> Result<Response<Origin>, Status> {
        Ok(Response::new(self.board.origin().await))
    }

    async fn session(&self, request: Request<Streaming<FromActor>>) -> Result<Response<Self::SessionStream>, Status> {
        let session = SessionId(self.sessions.fetch_add(1, Ordering::Relaxed));
        let (outbox, outgoing) = Outbox::new();
        tokio::spawn(relay(session, request.into_inner(), outbox, self.events.clone()));
        let messages = outgoing.into_stream().flat_map(stream::iter);
        let messages = messages.map(|message| message.map(|inner| FromLearner { message: Some(inner) }));
        let mut response = Response::new(messages.boxed());
        response.metadata_mut().insert(ATTEMPT_HEADER, self.attempt.into());
        Ok(response)
    }

    async fn send_report(&self, request: Request<ActorReport>) -> Result<Response<SendReportResponse>, Status> {
        self.board.note_score(request.get_ref().evaluation.clone().map(Into::into));
        self.board.notes().digest.read(request.into_inner(), Instant::now());
        Ok(Response::new(SendReportResponse {}))
    }

    async fn get_weights(
        &self,
        request: Request<GetWeightsRequest>,
    ) -> Result<Response<Self::GetWeightsStream>, Status> {
        self.board.note_score(request.get_ref().last_score.clone().map(Into::into));
        let weights = self.board.weights_to_evaluate().await;
        let weights = weights.ok_or_else(|| Status::failed_precondition("this learner has no weights to evaluate"))?;
        let is_known = request.get_ref().unless_version == Some(weights.version);
        let chunks = if is_known { Ok(Vec::new()) } else { weights.chunks() };
        let chunks = chunks.map_err(|error| Status::internal(error.to_string()))?;
        Ok(Response::new(stream::iter(chunks).map(Ok).boxed()))
    }
}

/// Fails only when the serving thread has stopped.
async fn relay(
    session: SessionId,
    mut incoming: Streaming<FromActor>,
    outbox: Outbox,
    events: Sender<Event>,
) -> Result<(), SendError<Event>> {
    events.send_async(Event::Opened { session, outbox }).await?;
    let mut stacker = FrameDecoder::default();
    let refusal = loop {
        match incoming.message().await {
            Ok(Some(FromActor { message: Some(mut message) })) => {
                if let Message::Step(step) = &mut message
                    && let Err(error) = stacker.stack(step)
                {
                    break Some(Status::invalid_argument(error.0));
                }
                events.send_async(Event::Message { session, message }).await?;
            }
            // A kind of message from a later release.
            Ok(Some(_)) => {}
            Ok(None) => break None,
            // It is too large, or does not decode.
            Err(status) => break matches!(status.code(), Code::OutOfRange | Code::Internal).then_some(status),
        }
    };
    events.send_async(Event::Closed { session, refusal }).await
}
