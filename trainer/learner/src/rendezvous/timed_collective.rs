//! A collective that measures the time spent in its operations.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use rljob_torch::{Collective, CollectiveError};
use tch::Tensor;

use crate::status::LearnerStatus;

/// Wraps a collective. During each operation, the status shows that the rank is waiting for others and is not busy.
pub struct TimedCollective {
    inner: Box<dyn Collective>,
    elapsed: Duration,
    status: Arc<LearnerStatus>,
}

impl TimedCollective {
    pub fn new(inner: Box<dyn Collective>, status: Arc<LearnerStatus>) -> Self {
        Self { inner, elapsed: Duration::ZERO, status }
    }

    /// Returns the seconds spent in collective operations since the last call.
    pub fn take_seconds(&mut self) -> f64 {
        std::mem::take(&mut self.elapsed).as_secs_f64()
    }

    fn time<T>(&mut self, operation: impl FnOnce(&mut dyn Collective) -> T) -> T {
        if self.size() == 1 {
            return operation(self.inner.as_mut());
        }
        let start = Instant::now();
        self.status.set_busy(false);
        let result = operation(self.inner.as_mut());
        self.status.set_busy(true);
        self.elapsed += start.elapsed();
        result
    }
}

impl Collective for TimedCollective {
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
