//! The supply of a learner's first rank, which deals each batch out to the others.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use flume::{Receiver, RecvTimeoutError, Sender};
use rljob_agent::{Agent, Position};
use rljob_config::settings::Training;
use rljob_core::space::Spaces;
use rljob_torch::Store;

use crate::{
    Learner, LearnerError,
    board::Published,
    feed::{Batch, Feed, Supply},
    serving::{Event, Sizes},
    shared_memory::Writer,
};

pub struct Lead {
    feed: Receiver<Feed>,
    events: Sender<Event>,
    training: Training,
    /// How many of a batch's unrolls stay here.
    own: usize,
    /// The other ranks in order, each with its number of unrolls.
    children: Vec<(Writer, usize)>,
    spaces: Option<Spaces>,
    generation: u64,
}

impl Lead {
    pub fn new(learner: &Learner, feed: Receiver<Feed>, events: Sender<Event>, children: Vec<Writer>) -> Self {
        let length = learner.settings.training.unroll_length;
        let mut shares = learner.plan.ranks.iter().map(|rank| (rank.batch_size / length) as usize);
        let own = shares.next().unwrap_or(0);
        let (training, children) = (learner.settings.training.clone(), children.into_iter().zip(shares).collect());
        Self { feed, events, training, own, children, spaces: None, generation: 0 }
    }

    /// Passes over what was meant for an earlier generation.
    fn receive(&mut self, patience: Duration) -> Result<Option<Batch>, LearnerError> {
        let deadline = Instant::now() + patience;
        loop {
            match self.feed.recv_deadline(deadline) {
                Ok(Feed::Spaces(spaces)) => {
                    self.spaces = Some(spaces);
                    return Ok(None);
                }
                Ok(Feed::Batch(generation, batch)) if generation == self.generation => return Ok(Some(batch)),
                Ok(Feed::ActorLost(generation, actor)) if generation == self.generation => {
                    return Err(LearnerError::LockstepActorLost(actor));
                }
                Ok(_) => {}
                Err(RecvTimeoutError::Timeout) => return Ok(None),
                Err(RecvTimeoutError::Disconnected) => return Err(LearnerError::ServingStopped),
            }
        }
    }
}

impl Supply for Lead {
    fn begin(&mut self, generation: u64, _: Arc<dyn Store>) {
        self.generation = generation;
        self.children.iter_mut().for_each(|(child, _)| child.generation = generation);
    }

    fn spaces(&mut self, patience: Duration) -> Result<Option<Spaces>, LearnerError> {
        if self.spaces.is_none() {
            self.receive(patience)?;
        }
        for (child, _) in &mut self.children {
            child.spaces(self.spaces.as_ref())?;
        }
        Ok(self.spaces.clone())
    }

    fn batch(&mut self, patience: Duration) -> Result<Option<Batch>, LearnerError> {
        let (mut batch, mut first) = (self.receive(patience)?, self.own);
        for (child, share) in &mut self.children {
            match &batch {
                Some(Batch::Unrolls(unrolls)) => child.unrolls(&unrolls.slice(first..first + *share)),
                Some(Batch::Gradient { .. }) => unreachable!("A3C has one rank"),
                None => child.nothing(),
            }?;
            first += *share;
        }
        if let Some(Batch::Unrolls(unrolls)) = &mut batch
            && unrolls.count() > self.own
        {
            *unrolls = unrolls.slice(0..self.own);
        }
        Ok(batch)
    }

    fn publish(&mut self, position: Position, agent: &mut Agent) -> Result<(), LearnerError> {
        let snapshot = Arc::new(agent.snapshot()?);
        let weights = Published { generation: self.generation, version: position.updates, snapshot };
        let sizes = Sizes { shape: agent.shape(&self.training), gradient: agent.gradient_size() };
        let published = Event::Published { weights, position, sizes };
        self.events.send(published).map_err(|_| LearnerError::ServingStopped)
    }
}
