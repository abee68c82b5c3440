//! Decides when rank 0 asks the agent to show its predictions.

use rljob_agent::{Agent, AgentError};
use rljob_core::{counters::Counters, unrolls::Unrolls};

use crate::status::LearnerStatus;

/// The fewest updates between two illustrations.
const INTERVAL: u64 = 25;
/// Pictures wait until the job's updates have grown by this factor, so that even a long run stores few.
const PICTURE_GROWTH: f64 = 1.1;

#[derive(Default)]
pub struct Illustrations {
    /// The updates at the last illustration, and at the last that had pictures.
    last: u64,
    last_pictures: u64,
    /// They are reported with every update until the next illustration.
    pub metrics: Vec<(String, f64)>,
}

impl Illustrations {
    pub fn offer(
        &mut self,
        agent: &Agent,
        unrolls: &Unrolls,
        counters: Counters,
        status: &LearnerStatus,
    ) -> Result<(), AgentError> {
        if counters.updates < self.last + INTERVAL {
            return Ok(());
        }
        let illustration =
            agent.illustrate(unrolls, counters.updates as f64 >= self.last_pictures as f64 * PICTURE_GROWTH)?;
        if !illustration.metrics.is_empty() {
            (self.last, self.metrics) = (counters.updates, illustration.metrics);
        }
        if !illustration.pictures.is_empty() {
            self.last_pictures = counters.updates;
            status.set_pictures(counters.env_steps, illustration.pictures);
        }
        Ok(())
    }
}
