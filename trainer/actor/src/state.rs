//! The state that an actor's sessions, groups and evaluator share.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use tokio::sync::SetOnce;

use crate::{learners::Learners, report::Reporter};

pub struct ActorState {
    /// The job's step count, as of the latest grant.
    env_steps: AtomicU64,
    training_is_over: AtomicBool,
    /// Set when the actor's threads must close their environments.
    pub stopping: SetOnce<()>,
    pub reporter: Reporter,
    pub learners: Learners,
}

impl ActorState {
    pub fn new(actor_index: u32, env_steps: u64, learners: Learners) -> Self {
        Self {
            learners,
            env_steps: env_steps.into(),
            training_is_over: false.into(),
            stopping: SetOnce::new(),
            reporter: Reporter::new(actor_index),
        }
    }

    pub fn env_steps(&self) -> u64 {
        self.env_steps.load(Ordering::Relaxed)
    }

    pub fn set_env_steps(&self, env_steps: u64) {
        self.env_steps.store(env_steps, Ordering::Relaxed);
    }

    pub fn training_is_over(&self) -> bool {
        self.training_is_over.load(Ordering::Relaxed)
    }

    /// Records that training is over, and triggers the final report, for which the learners wait.
    pub fn end_training(&self) {
        self.training_is_over.store(true, Ordering::Relaxed);
        self.reporter.flush();
    }

    pub fn is_stopping(&self) -> bool {
        self.stopping.initialized()
    }
}
