//! `rljob suspend` and `rljob resume`.

use std::{
    process::ExitCode,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use rljob_crds::status::Phase;
use serde_json::json;

use super::{
    Kubectl,
    job::{self, Job, OPERATOR_PATIENCE},
    kubectl::Format,
    status::troubles,
};
use crate::{
    summary::verdict,
    text::{complain, emit, say},
};

#[derive(clap::Args)]
pub struct Switch {
    /// The job
    #[arg(value_parser = job::parse_name)]
    name: String,
    /// Return only when the job has freed its pods, or trains again
    #[arg(long)]
    wait: bool,
    #[command(flatten)]
    format: Format,
}

impl Switch {
    pub fn set(self, kubectl: &Kubectl, suspend: bool) -> Result<ExitCode> {
        let (name, job) = (&self.name, Job::get(kubectl, &self.name)?);
        ensure!(!job.status.phase.is_finished(), "{name} is {:?}, and so has nothing more to run", job.status.phase);
        let has_storage = job.typed.spec.has_own_trainer() || job.settings().storage.folder(name, None).is_some();
        if suspend && !has_storage && job.status.progress.is_some() {
            complain(format_args!("warning: {name} has no storage, so it will start again from nothing"));
        }
        let (object, format) = (job::object(name), self.format.argument());
        let patch = format!("--patch={}", json!({"spec": {"suspend": suspend}}));
        kubectl.run(&["patch", &object, "--type=merge", &patch])?;

        let (goal, doing) = if suspend { (Phase::Suspended, "suspending") } else { (Phase::Running, "resuming") };
        let account = if self.wait { await_phase(kubectl, name, goal)? } else { format!("{name} is {doing}") };
        match format {
            Some(format) => emit(&kubectl.run(&["get", &object, &format])?)?,
            None => say(account),
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn await_phase(kubectl: &Kubectl, name: &str, goal: Phase) -> Result<String> {
    let (started, mut told) = (Instant::now(), Vec::new());
    loop {
        let job = Job::get(kubectl, name)?;
        let (phase, (reason, message)) = (job.status.phase, verdict(&job.status));
        let account = format!("{name} is {phase:?} ({reason}): {message}");
        ensure!(phase != Phase::Failed, account);
        if phase == Phase::Complete || (phase == goal && job.is_current()) {
            return Ok(account);
        }
        let news = match job.is_current() {
            true => troubles(&job.status).chain((phase == Phase::Pending).then_some(account)).collect(),
            false if started.elapsed() < OPERATOR_PATIENCE => Vec::new(),
            false => vec!["no operator has seen the change yet; check that one runs".into()],
        };
        news.iter().filter(|line| !told.contains(*line)).for_each(complain);
        told = news;
        thread::sleep(Duration::from_millis(500));
    }
}
