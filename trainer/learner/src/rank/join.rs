//! Forming the job's collective, whatever the order in which its ranks start or come back.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use rljob_config::wait::Stage;
use rljob_torch::{Collective, CollectiveError, Group, Member, SingleRank};
use tch::Tensor;

use super::{Rank, checks, seat::Term};
use crate::{LearnerError, LearnerStatus, torch_device};

/// How long a rank may keep the others waiting in one operation, before all form a new group.
const TIMEOUT: Duration = Duration::from_secs(5 * 60);

impl Rank {
    /// Gloo's own errors name no one, so it starts only when everyone is here.
    pub(super) fn await_others(&self) -> Result<Term, LearnerError> {
        self.board.set_busy(false);
        self.seat.join(|rank, cause| {
            let learner = rank / self.learner.plan.ranks.len() as u32;
            let address = self.learner.learners.get(learner as usize).map_or("", String::as_str);
            let what = format!("learner {learner} at {address} ({})", cause.unwrap_or("it has not joined"));
            self.board.wait_for(Stage::Joining, what, Some(learner));
        })
    }

    /// A rank with `state` to lose keeps trying to reach the others, where a new one gives up and says why.
    pub(super) fn connect(&self, term: &Arc<Term>, has_state: bool) -> Result<Timed, LearnerError> {
        let timed = |inner: Box<dyn Collective>| Timed { inner, spent: Duration::ZERO, board: self.board.clone() };
        let (rank, size) = (self.plan.rank as usize, self.learner.plan.world_size as usize);
        if size == 1 {
            return Ok(timed(Box::new(SingleRank)));
        }
        for (learner, door) in (0..).zip(&term.doors).filter(|(learner, _)| *learner != self.learner.index()) {
            if let Some(door) = door.parse().ok().filter(|_| self.leads()) {
                let report = |what| self.board.wait_for(Stage::Joining, what, Some(learner));
                checks::knock(learner, door, has_state, term.as_ref(), report)?;
            }
        }

        let suspect = suspect(&self.trusted, &term.attempts, self.learner.index(), has_state);
        self.board.wait_for(Stage::AllReduce, "the ranks to connect to each other".into(), Some(suspect));
        let (address, device) = (self.learner.address, torch_device(self.plan.device));
        let mut group = Group::join(term.clone(), Member { rank, size, address, device, timeout: TIMEOUT })?;
        let bytes_per_second = checks::bandwidth(&mut group, device)?;
        self.board.notes().all_reduce_bytes_per_second = Some(bytes_per_second);
        let generation = term.generation;
        tracing::info!(rank, size, device = %self.plan.device, bytes_per_second, generation, "joined the collective");
        Ok(timed(Box::new(group)))
    }
}

/// The learner to restart if the group does not form. A newcomer is the likely cause, and has no state to lose.
fn suspect(trusted: &[u32], attempts: &[u32], own: u32, has_state: bool) -> u32 {
    let is_new = |learner: &u32| attempts.get(*learner as usize) != trusted.get(*learner as usize);
    let learners = trusted.len() as u32;
    Some(own).filter(|own| !has_state && is_new(own)).or((0..learners).find(is_new)).unwrap_or(learners - 1)
}

/// A collective that counts the time spent in it, and tells the board when the rank is waiting for others.
pub struct Timed {
    inner: Box<dyn Collective>,
    spent: Duration,
    board: Arc<LearnerStatus>,
}

impl Timed {
    /// The seconds since the last call.
    pub fn take_seconds(&mut self) -> f64 {
        std::mem::take(&mut self.spent).as_secs_f64()
    }

    fn time<T>(&mut self, operation: impl FnOnce(&mut dyn Collective) -> T) -> T {
        if self.size() == 1 {
            return operation(self.inner.as_mut());
        }
        let start = Instant::now();
        self.board.set_busy(false);
        let result = operation(self.inner.as_mut());
        self.board.set_busy(true);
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

    fn broadcast(&mut self, tensor: &mut Tensor, root: usize) -> Result<(), CollectiveError> {
        self.time(|ranks| ranks.broadcast(tensor, root))
    }

    fn confirm(&mut self) -> Result<(), CollectiveError> {
        self.time(|ranks| ranks.confirm())
    }
}

#[cfg(test)]
mod tests {
    use super::suspect;

    #[test]
    fn a_group_that_does_not_form_blames_its_newcomer_and_never_the_survivor() {
        assert_eq!([suspect(&[0, 0], &[3, 1], 0, false), suspect(&[2, 1], &[3, 1], 1, true)], [0, 0]);
        assert_eq!([suspect(&[0, 0], &[2, 1], 1, false), suspect(&[2, 0], &[2, 1], 0, true)], [1, 1]);
    }
}
