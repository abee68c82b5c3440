//! The supply of a learner's first rank, which deals each batch out to the others.

use std::{sync::Arc, time::Duration};

use flume::{Receiver, RecvTimeoutError, Sender};
use rljob_agent::{Agent, Position};
use rljob_crds::settings::Training;

use crate::{
    Learner, LearnerError,
    board::Published,
    feed::{Batch, Feed, Supply},
    serving::Event,
    shared_memory::Writer,
};

pub struct Lead {
    batches: Receiver<Feed>,
    events: Sender<Event>,
    training: Training,
    /// How many of a batch's unrolls stay here.
    own: usize,
    /// The other ranks in order, each with its number of unrolls.
    children: Vec<(Writer, usize)>,
}

impl Lead {
    pub fn new(learner: &Learner, batches: Receiver<Feed>, events: Sender<Event>, children: Vec<Writer>) -> Self {
        let length = learner.settings.training.unroll_length;
        let mut shares = learner.plan.ranks.iter().map(|rank| (rank.batch_size / length) as usize);
        let own = shares.next().unwrap_or(0);
        let training = learner.settings.training.clone();
        Self { batches, events, training, own, children: children.into_iter().zip(shares).collect() }
    }
}

impl Supply for Lead {
    const LEADS: bool = true;

    fn next(&mut self, patience: Duration) -> Result<Option<Feed>, LearnerError> {
        let mut feed = match self.batches.recv_timeout(patience) {
            Ok(feed) => Some(feed),
            Err(RecvTimeoutError::Timeout) => None,
            Err(RecvTimeoutError::Disconnected) => return Err(LearnerError::ServingStopped),
        };
        let mut first = self.own;
        for (child, share) in &mut self.children {
            match &feed {
                Some(Feed::Spaces(spaces)) => child.spaces(spaces),
                Some(Feed::Batch(Batch::Unrolls(unrolls))) => child.unrolls(&unrolls.slice(first..first + *share)),
                Some(Feed::Batch(Batch::Gradient { .. })) => unreachable!("A3C has one rank"),
                None => child.nothing(),
            }?;
            first += *share;
        }
        if let Some(Feed::Batch(Batch::Unrolls(unrolls))) = &mut feed
            && unrolls.count() > self.own
        {
            *unrolls = unrolls.slice(0..self.own);
        }
        Ok(feed)
    }

    fn publish(&mut self, position: Position, agent: &mut Agent) -> Result<(), LearnerError> {
        let weights = Published { version: position.updates, snapshot: Arc::new(agent.snapshot()?) };
        self.events
            .send(Event::Published { weights, env_steps: position.env_steps, shape: agent.shape(&self.training) })
            .map_err(|_| LearnerError::ServingStopped)
    }
}
