//! `rljob scale`: changes the number of learners of a local run. The request and its answer are files in the run's folder.

use std::{
    fs::{self, File, TryLockError},
    path::{Path, PathBuf},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, bail, ensure};
use clap::Args;
use rljob_records::METRICS;

use crate::{layout, text::print_line};

/// Holds the number of learners.
const REQUEST: &str = ".scale-request.json";
/// Holds the reason for a refusal, or null.
const ANSWER: &str = ".scale-answer.json";
/// A run checks for GPUs before it answers.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Args)]
pub struct Scale {
    /// The folder of a run that is in progress
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    /// The new value of learners.replicas
    #[arg(long, value_name = "COUNT")]
    learners: u32,
}

impl Scale {
    pub fn run(self) -> Result<()> {
        let Self { folder, learners } = self;
        let is_running = || {
            File::open(folder.join(METRICS))
                .is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
        };
        ensure!(
            is_running(),
            "no run is in progress in {}; name the folder that `rljob run` printed. On a cluster, edit spec.learners.replicas",
            folder.display()
        );
        fs::remove_file(folder.join(ANSWER)).ok();
        layout::write_json(&folder, REQUEST, &learners)?;
        let deadline = Instant::now() + ANSWER_TIMEOUT;
        while folder.join(REQUEST).exists() {
            if Instant::now() > deadline || !is_running() {
                discard_request(&folder);
                bail!("the run in {} has not answered, so it keeps its learners", folder.display());
            }
            thread::sleep(Duration::from_millis(20));
        }
        let refusal = layout::read_json(&folder, ANSWER);
        fs::remove_file(folder.join(ANSWER)).ok();
        if let Some(refusal) = refusal.as_str() {
            bail!("{refusal}");
        }
        print_line(format_args!("learners.replicas is now {learners}"));
        Ok(())
    }
}

pub fn read_request(folder: &Path) -> Option<u32> {
    layout::read_json(folder, REQUEST).as_u64()?.try_into().ok()
}

pub fn answer(folder: &Path, result: &Result<()>) {
    layout::write_json(folder, ANSWER, &result.as_ref().err().map(|error| format!("{error:#}"))).ok();
    discard_request(folder);
}

pub fn discard_request(folder: &Path) {
    fs::remove_file(folder.join(REQUEST)).ok();
}
