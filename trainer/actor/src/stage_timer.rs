//! Measures how long an actor's groups spend in each stage, and counts their steps.

use std::{
    mem,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Instant,
};

use rljob_config::outcome::ActorTime;

use crate::mutex::lock;

/// What a group is doing. The variants are in the order that [`ActorTime::from_array`] takes.
#[derive(Clone, Copy)]
pub enum Stage {
    Environment,
    Transport,
    Inference,
    Idle,
}

/// One group's seconds in each stage, and its current stage.
struct GroupTimes {
    seconds: [f64; 4],
    stage: Stage,
    updated_at: Instant,
}

impl GroupTimes {
    /// Adds the time since the last update to the current stage.
    fn update(&mut self) {
        let now = Instant::now();
        self.seconds[self.stage as usize] += (now - self.updated_at).as_secs_f64();
        self.updated_at = now;
    }
}

/// The times and the step count of all of an actor's groups.
#[derive(Default)]
pub struct StageTimer {
    groups: Mutex<Vec<Arc<Mutex<GroupTimes>>>>,
    steps: AtomicU64,
}

impl StageTimer {
    /// Returns the seconds spent in each stage up to this moment, summed over the groups.
    pub fn totals(&self) -> ActorTime {
        let mut totals = [0.; 4];
        for times in lock(&self.groups).iter() {
            let mut times = lock(times);
            times.update();
            for (total, seconds) in totals.iter_mut().zip(times.seconds) {
                *total += seconds;
            }
        }
        ActorTime::from_array(totals)
    }

    /// Returns the number of agent steps that all groups have taken.
    pub fn steps(&self) -> u64 {
        self.steps.load(Relaxed)
    }

    /// Starts timing another group, which is idle at first.
    pub(crate) fn add_group(self: &Arc<Self>) -> GroupTimer {
        let times = GroupTimes { seconds: [0.; 4], stage: Stage::Idle, updated_at: Instant::now() };
        let times = Arc::new(Mutex::new(times));
        lock(&self.groups).push(times.clone());
        GroupTimer { times, actor_timer: self.clone() }
    }
}

/// One group's handle to the actor's [`StageTimer`].
pub struct GroupTimer {
    times: Arc<Mutex<GroupTimes>>,
    actor_timer: Arc<StageTimer>,
}

impl GroupTimer {
    /// Switches to `stage`, and returns the previous stage.
    pub fn enter(&self, stage: Stage) -> Stage {
        let mut times = lock(&self.times);
        times.update();
        mem::replace(&mut times.stage, stage)
    }

    pub fn add_steps(&self, steps: usize) {
        self.actor_timer.steps.fetch_add(steps as u64, Relaxed);
    }
}
