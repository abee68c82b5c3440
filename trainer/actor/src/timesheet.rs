//! What an actor's groups do with their time.

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Instant,
};

use rljob_config::outcome::ActorTime;

use crate::local::lock;

#[derive(Clone, Copy)]
pub enum Stage {
    Environment,
    Transport,
    Inference,
    Idle,
}

/// One group's seconds in each stage, and the stage that it is in.
struct Row {
    seconds: [f64; 4],
    stage: Stage,
    since: Instant,
}

impl Row {
    fn close(&mut self) {
        let now = Instant::now();
        self.seconds[self.stage as usize] += (now - std::mem::replace(&mut self.since, now)).as_secs_f64();
    }
}

#[derive(Default)]
pub struct Timesheet {
    rows: Mutex<Vec<Arc<Mutex<Row>>>>,
    steps: AtomicU64,
}

impl Timesheet {
    /// In seconds of all groups, up to this moment.
    pub fn totals(&self) -> ActorTime {
        ActorTime::from_array(lock(&self.rows).iter().fold([0.; 4], |totals, row| {
            let mut row = lock(row);
            row.close();
            std::array::from_fn(|stage| totals[stage] + row.seconds[stage])
        }))
    }

    pub fn steps(&self) -> u64 {
        self.steps.load(Relaxed)
    }

    pub(crate) fn clock_in(self: &Arc<Self>) -> Stopwatch {
        let row = Arc::new(Mutex::new(Row { seconds: [0.; 4], stage: Stage::Idle, since: Instant::now() }));
        lock(&self.rows).push(row.clone());
        Stopwatch { row, sheet: self.clone() }
    }
}

pub struct Stopwatch {
    row: Arc<Mutex<Row>>,
    sheet: Arc<Timesheet>,
}

impl Stopwatch {
    /// Gives the stage that this ends.
    pub fn enter(&self, stage: Stage) -> Stage {
        let mut row = lock(&self.row);
        row.close();
        std::mem::replace(&mut row.stage, stage)
    }

    pub fn count(&self, steps: usize) {
        self.sheet.steps.fetch_add(steps as u64, Relaxed);
    }
}
