//! `rljob suspend` and `rljob resume`, which set a job's `spec.suspend`.

use std::process::ExitCode;

use anyhow::{Result, bail, ensure};
use rljob_crds::status::Phase;
use serde_json::json;

use super::{
    job::{self, Job},
    kubectl::{Kubectl, OutputFormat},
    watch::{WatchResult, watch},
};
use crate::{
    conditions::{explain_phase, problem_lines},
    text::{print_error, print_line, write_stdout},
};

#[derive(clap::Args)]
pub struct SetSuspend {
    /// The job
    #[arg(value_parser = job::parse_name)]
    name: String,
    /// Return only when the job has freed its pods, or trains again
    #[arg(long)]
    wait: bool,
    #[command(flatten)]
    format: OutputFormat,
}

impl SetSuspend {
    pub fn set(self, kubectl: &Kubectl, suspend: bool) -> Result<ExitCode> {
        let name = &self.name;
        let job = Job::get(kubectl, name)?;
        ensure!(!job.status.phase.is_finished(), "{name} is {:?}, and so has nothing more to run", job.status.phase);
        let has_storage = job.typed.spec.has_own_trainer() || job.settings().storage.folder(name, None).is_some();
        if suspend && !has_storage && job.status.progress.is_some() {
            print_error(format_args!("warning: {name} has no storage, so it will start again from nothing"));
        }
        let object = job::object(name);
        let format = self.format.argument();
        let patch = format!("--patch={}", json!({"spec": {"suspend": suspend}}));
        // The patch is given the format too, so that kubectl rejects an invalid format before it changes the job.
        let arguments: Vec<_> =
            ["patch", &object, "--type=merge", &patch].into_iter().chain(format.as_deref()).collect();
        kubectl.run(&arguments)?;

        let (goal, action) = if suspend { (Phase::Suspended, "suspending") } else { (Phase::Running, "resuming") };
        let description = if self.wait { wait_for_phase(kubectl, name, goal)? } else { format!("{name} is {action}") };
        match format {
            Some(format) => write_stdout(&kubectl.run(&["get", &object, &format])?)?,
            None => print_line(description),
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// Waits until the job is in the phase `goal` or has finished, and returns a line that describes it.
fn wait_for_phase(kubectl: &Kubectl, name: &str, goal: Phase) -> Result<String> {
    let description = |job: &Job| {
        let (reason, message) = explain_phase(&job.status);
        format!("{name} is {:?} ({reason}): {message}", job.status.phase)
    };
    let check = |job: &Job| match job.status.phase {
        phase if phase == goal || phase.is_finished() => (Vec::new(), true),
        phase => (
            problem_lines(&job.status)
                .chain(matches!(phase, Phase::Pending | Phase::Queued).then(|| description(job)))
                .collect(),
            false,
        ),
    };
    match watch(kubectl, name, |line| print_error(line), check)? {
        WatchResult::Reached(job) if job.status.phase == Phase::Failed => bail!(description(&job)),
        WatchResult::Reached(job) => Ok(description(&job)),
        WatchResult::Deleted(_) => bail!("{name} has been deleted"),
    }
}
