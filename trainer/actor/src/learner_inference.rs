//! Fills grants when inference runs on the learner: at each step, observations go out and actions come in.

use flume::WeakSender;
use rljob_core::{
    recorder::{UnrollStart, reset_ended_state},
    space::Space,
};
use rljob_proto::{
    columns::encode_context,
    packing::{pack, unpack},
    stacking::FrameEncoder,
    v1::{Moves, Step, from_actor::Message},
};

use crate::{
    grants::OpenGrant,
    group::{FillError, Group, retry_on_restart},
};

/// Sends one group's steps to the learners.
pub struct StepStreamer {
    /// Omits the frames that the learner already has. `None` if the observations cannot be stacks of frames.
    encoder: Option<FrameEncoder>,
    /// The outbox of the session that received the encoder's last step.
    last_session: Option<WeakSender<Vec<Message>>>,
}

impl StepStreamer {
    pub fn new(observation_space: &Space, group_index: u32) -> Self {
        Self { encoder: FrameEncoder::new(observation_space, group_index), last_session: None }
    }

    /// Steps the group for one unroll, with actions from the learner that sent the grant.
    pub fn fill(&mut self, open: &OpenGrant, group: &mut Group) -> Result<(), FillError> {
        self.reset_if_session_changed(open);
        retry_on_restart(|| self.stream_unroll(open, group))
    }

    /// Another session lacks the frames of the last step, so it must be sent whole stacks.
    fn reset_if_session_changed(&mut self, open: &OpenGrant) {
        let Some(encoder) = &mut self.encoder else { return };
        let previous = self.last_session.replace(open.outbox.downgrade()).and_then(|outbox| outbox.upgrade());
        if !previous.is_some_and(|outbox| outbox.same_channel(&open.outbox)) {
            encoder.reset();
        }
    }

    fn stream_unroll(&mut self, open: &OpenGrant, group: &mut Group) -> Result<(), FillError> {
        let ticket = open.grant.ticket;
        let (members, UnrollStart { keys, observations, context, state, pending }) =
            group.start_unroll(open.grant.unrolls as usize);
        let first_step = Step {
            ticket,
            observations: observations.into(),
            keys: pack(&keys.iter().map(|key| key.0).collect::<Vec<_>>()),
            context: encode_context(&context),
            state: pack(&state),
            pending: pending.as_deref().map(Moves::from),
            ..Step::default()
        };
        self.send(open, first_step)?;
        for _ in 0..group.unroll_length {
            let reply = open.actions.recv().map_err(|_| FillError::SessionLost)?;
            let actions = unpack(&reply.actions).map_err(FillError::model)?;
            let mut state = unpack(&reply.state).map_err(FillError::model)?;
            let moves = reply.moves.unwrap_or_default().unpack().map_err(FillError::model)?;
            let (observations, transitions) = group.step(members.clone(), &actions, &moves)?;
            reset_ended_state(&mut state, &transitions.endings);
            group.store_state(members.clone(), &state);
            let transitions = Some(transitions.into());
            self.send(open, Step { ticket, observations: observations.into(), transitions, ..Step::default() })?;
        }
        Ok(())
    }

    fn send(&mut self, open: &OpenGrant, mut step: Step) -> Result<(), FillError> {
        if let Some(encoder) = &mut self.encoder {
            encoder.encode(&mut step);
        }
        open.outbox.send(vec![Message::Step(step)]).map_err(|_| FillError::SessionLost)
    }
}
