//! `rljob suspend` and `rljob resume`.

use std::process::ExitCode;

use anyhow::{Result, bail, ensure};
use rljob_crds::status::Phase;
use serde_json::json;

use super::{
    Kubectl,
    job::{self, Job},
    kubectl::Format,
    watch::{End, watch},
};
use crate::{
    conditions::{troubles, verdict},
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
        // With the format, so that a wrong one changes nothing.
        let arguments: Vec<_> =
            ["patch", &object, "--type=merge", &patch].into_iter().chain(format.as_deref()).collect();
        kubectl.run(&arguments)?;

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
    let account = |job: &Job| {
        let (reason, message) = verdict(&job.status);
        format!("{name} is {:?} ({reason}): {message}", job.status.phase)
    };
    let look = |job: &Job| match job.status.phase {
        phase if phase == goal || phase.is_finished() => (Vec::new(), true),
        phase => (troubles(&job.status).chain((phase == Phase::Pending).then(|| account(job))).collect(), false),
    };
    match watch(kubectl, name, |line| complain(line), look)? {
        End::Reached(job) if job.status.phase == Phase::Failed => bail!(account(&job)),
        End::Reached(job) => Ok(account(&job)),
        End::Deleted(_) => bail!("{name} has been deleted"),
    }
}
