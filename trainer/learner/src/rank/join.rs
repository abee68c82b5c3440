//! Forming the job's collective, whatever the order in which its ranks start.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use rljob_torch::{Alone, Collective, CollectiveError, Group, Member, Store};
use tch::Tensor;

use super::{Rank, checks};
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
        let wait_for = |learner: usize, arrived: &dyn Fn() -> Result<Vec<u8>, String>| {
            let who = format!("learner {learner} at {}", self.learner.learners[learner]);
            loop {
                match arrived() {
                    Ok(word) => return Ok(word),
                    Err(cause) if Instant::now() > deadline => {
                        return Err(LearnerError::PeerMissing(format!("{who} did not join in {PATIENCE:?}: {cause}")));
                    }
                    Err(cause) => self.wait_for(Some(format!("{who} ({cause})"))),
                }
            }
        };
        let key = |rank: usize| format!("present/{rank}");
        // A learner's first rank says where the others can try to reach it.
        let leads = self.learner.plan.ranks[0].rank == self.plan.rank;
        let door = leads.then(|| checks::open_door(self.learner.address)).transpose();
        let door = door.map_err(|error| LearnerError::system("listen for other learners", error))?;
        let door = door.map(|door| door.to_string()).unwrap_or_default();
        wait_for(0, &|| {
            self.store.set_within(&key(rank), door.as_bytes(), Duration::from_secs(1)).map(|()| Vec::new())
        })?;
        for other in 0..size {
            let learner = other / self.learner.plan.ranks.len();
            let door =
                wait_for(learner, &|| self.store.get(&key(other), Duration::ZERO).ok_or("it has not started".into()))?;
            if let Some(door) = String::from_utf8_lossy(&door).parse().ok().filter(|_| leads && other != rank) {
                checks::knock(learner, door, |what| self.wait_for(Some(what)))?;
            }
        }

        self.wait_for(Some("the ranks to connect to each other".into()));
        let (address, device) = (self.learner.address, torch_device(self.plan.device));
        let mut group =
            Group::join(Arc::clone(&self.store) as _, Member { rank, size, address, device, timeout: TIMEOUT })?;
        let bytes_per_second = checks::bandwidth(&mut group, device)?;
        self.board.notes().all_reduce_bytes_per_second = Some(bytes_per_second);
        tracing::info!(rank, size, device = %self.plan.device, bytes_per_second, "joined the collective");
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
