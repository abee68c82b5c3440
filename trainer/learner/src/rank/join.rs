//! Forming the job's collective, whatever the order in which its ranks start.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use rljob_torch::{Alone, Collective, CollectiveError, Group, Member, Store};
use tch::Tensor;

use super::Rank;
use crate::{LearnerError, torch_device};

/// How long ranks wait for each other to start. A cluster can take this long to add a node.
const PATIENCE: Duration = Duration::from_secs(30 * 60);
/// How long a rank that has joined may keep the others waiting in one operation.
const TIMEOUT: Duration = Duration::from_secs(5 * 60);

impl Rank {
    pub(super) fn join(&self) -> Result<Timed, LearnerError> {
        let timed = |inner: Box<dyn Collective>| Timed { inner, spent: Duration::ZERO };
        let (rank, size) = (self.plan.rank as usize, self.learner.plan.world_size as usize);
        if size == 1 {
            return Ok(timed(Box::new(Alone)));
        }
        // Gloo's own timeout is short and its errors name no one, so it starts only when everyone is here.
        let deadline = Instant::now() + PATIENCE;
        let wait_for = |learner: usize, arrived: &dyn Fn() -> Result<(), String>| {
            let who = format!("learner {learner} at {}", self.learner.learners[learner]);
            while let Err(cause) = arrived() {
                if Instant::now() > deadline {
                    return Err(LearnerError::PeerMissing(format!("{who} did not join in {PATIENCE:?}: {cause}")));
                }
                self.wait_for(Some(format!("{who} ({cause})")));
            }
            Ok(())
        };
        let key = |rank: usize| format!("present/{rank}");
        wait_for(0, &|| self.store.set_within(&key(rank), &[], Duration::from_secs(1)))?;
        for other in 0..size {
            let arrived = || self.store.get(&key(other), Duration::ZERO).map(drop).ok_or("it has not started".into());
            wait_for(other / self.learner.plan.ranks.len(), &arrived)?;
        }

        self.wait_for(Some("the ranks to connect to each other".into()));
        let (address, device) = (self.learner.address, torch_device(self.plan.device));
        let group =
            Group::join(Arc::clone(&self.store) as _, Member { rank, size, address, device, timeout: TIMEOUT })?;
        tracing::info!(rank, size, device = %self.plan.device, "joined the collective");
        Ok(timed(Box::new(group)))
    }
}

/// A collective that counts the time spent in it.
pub struct Timed {
    inner: Box<dyn Collective>,
    spent: Duration,
}

impl Timed {
    /// The seconds since the last call.
    pub fn take_seconds(&mut self) -> f64 {
        std::mem::take(&mut self.spent).as_secs_f64()
    }

    fn time<T>(&mut self, operation: impl FnOnce(&mut dyn Collective) -> T) -> T {
        let start = Instant::now();
        let result = operation(self.inner.as_mut());
        self.spent += start.elapsed();
        result
    }
}

impl Collective for Timed {
    fn rank(&self) -> usize {
        self.inner.rank()
    }

    fn size(&self) -> usize {
        self.inner.size()
    }

    fn all_reduce(&mut self, tensor: &mut Tensor) -> Result<(), CollectiveError> {
        self.time(|ranks| ranks.all_reduce(tensor))
    }

    fn broadcast(&mut self, tensor: &mut Tensor) -> Result<(), CollectiveError> {
        self.time(|ranks| ranks.broadcast(tensor))
    }
}
