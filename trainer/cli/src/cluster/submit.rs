//! `rljob submit`: validates a manifest, applies it to the cluster and optionally follows the job.

use std::process::ExitCode;

use anyhow::{Result, bail};
use rljob_config::outcome::Outcome;
use rljob_crds::status::Phase;
use serde_json::json;

use super::{
    job::Job,
    kubectl::{Kubectl, OutputFormat},
    watch::{WatchResult, watch},
};
use crate::{
    conditions::{explain_phase, problem_lines},
    input::{self, JobArgs},
    progress_line::format_progress,
    text::{print_error, print_line, write_stdout},
};

#[derive(clap::Args)]
pub struct Submit {
    #[command(flatten)]
    job: JobArgs,
    /// Print the job's progress until it ends, and exit 0 only if it completes. Ctrl-C leaves it running
    #[arg(long)]
    follow: bool,
    #[command(flatten)]
    format: OutputFormat,
}

impl Submit {
    pub fn run(self, kubectl: &Kubectl) -> Result<ExitCode> {
        let (manifest, mut objects) = self.job.load_all()?;
        let name = input::name(&manifest.job);
        let format = self.format.argument();
        let namespaced = kubectl.with_namespace(manifest.job.metadata.namespace.as_deref());
        if let Some(existing) = Job::find(&namespaced, name)?.filter(|existing| existing.status.phase.is_finished()) {
            bail!(
                "{name} is there already, and is {:?}; give this one another name, or first run `kubectl delete rljob {name}`",
                existing.status.phase
            );
        }
        objects.push(manifest.object);
        let input = match &objects[..] {
            [only] => only.to_string(),
            all => json!({"apiVersion": "v1", "kind": "List", "items": all}).to_string(),
        };
        let arguments: Vec<_> = ["apply", "--filename=-"].into_iter().chain(format.as_deref()).collect();
        write_stdout(&kubectl.run_with_input(&arguments, input.as_bytes())?)?;
        if !self.follow {
            return Ok(ExitCode::SUCCESS);
        }
        // With `--output`, progress goes to standard error, so that standard output can still be parsed.
        follow(&namespaced, name, |line| if format.is_some() { print_error(line) } else { print_line(line) })
    }
}

fn follow(kubectl: &Kubectl, name: &str, print: impl Fn(&str)) -> Result<ExitCode> {
    let check = |job: &Job| (status_lines(job), job.status.phase.is_finished() || job.status.phase == Phase::Suspended);
    match watch(kubectl, name, &print, check)? {
        WatchResult::Reached(job) if job.status.phase != Phase::Complete => return Ok(ExitCode::FAILURE),
        WatchResult::Reached(_) => {}
        WatchResult::Deleted(job) => print(&completion_from_events(kubectl, name, job)?),
    }
    Ok(ExitCode::SUCCESS)
}

/// Returns how a deleted job completed, according to its events, or an error if it did not. `ttlSecondsAfterFinished`
/// can delete a job between two polls.
fn completion_from_events(kubectl: &Kubectl, name: &str, job: Option<Job>) -> Result<String> {
    let events = job.map_or(Ok(Vec::new()), |job| job.events(kubectl))?.into_iter();
    let events: Vec<_> = events.filter_map(|event| event.reason.zip(event.message)).collect();
    match (events.iter().find(|(reason, _)| Outcome::COMPLETIONS.contains(&reason.as_str())), events.last()) {
        (Some((reason, message)), _) => Ok(format!("Complete ({reason}): {message}")),
        (None, Some((reason, message))) => bail!("{name} has been deleted. Its last event was {reason}: {message}"),
        (None, None) => bail!("{name} has been deleted"),
    }
}

fn status_lines(Job { status, typed, .. }: &Job) -> Vec<String> {
    let (reason, message) = explain_phase(status);
    let progress = status.progress.iter().filter(|progress| progress.work_done() > 0);
    let progress = progress.map(|progress| format_progress(progress, &typed.spec.limits(0)));
    progress.chain(problem_lines(status)).chain([format!("{:?} ({reason}): {message}", status.phase)]).collect()
}
