//! `rljob submit`.

use std::process::ExitCode;

use anyhow::{Result, bail};
use rljob_config::outcome::Outcome;
use rljob_crds::status::Phase;
use serde_json::json;

use super::{
    Kubectl,
    job::Job,
    kubectl::Format,
    watch::{End, watch},
};
use crate::{
    conditions::{troubles, verdict},
    figures::figures,
    input::{self, JobArgs},
    text::{complain, emit, say},
};

#[derive(clap::Args)]
pub struct Submit {
    #[command(flatten)]
    job: JobArgs,
    /// Print the job's progress until it ends, and exit 0 only if it completes. Ctrl-C leaves it running
    #[arg(long)]
    follow: bool,
    #[command(flatten)]
    format: Format,
}

impl Submit {
    pub fn run(self, kubectl: &Kubectl) -> Result<ExitCode> {
        let (manifest, mut objects) = self.job.load_all()?;
        let (name, format) = (input::name(&manifest.job), self.format.argument());
        let own = kubectl.within(manifest.job.metadata.namespace.as_deref());
        if let Some(old) = Job::find(&own, name)?.filter(|old| old.status.phase.is_finished()) {
            bail!(
                "{name} is there already, and is {:?}; give this one another name, or first run `kubectl delete rljob {name}`",
                old.status.phase
            );
        }
        objects.push(manifest.object);
        let input = match &objects[..] {
            [alone] => alone.to_string(),
            all => json!({"apiVersion": "v1", "kind": "List", "items": all}).to_string(),
        };
        let arguments: Vec<_> = ["apply", "--filename=-"].into_iter().chain(format.as_deref()).collect();
        emit(&kubectl.run_with(&arguments, input.as_bytes())?)?;
        if !self.follow {
            return Ok(ExitCode::SUCCESS);
        }
        // What kubectl printed in a format stays fit to be parsed.
        follow(&own, name, |line| if format.is_some() { complain(line) } else { say(line) })
    }
}

fn follow(kubectl: &Kubectl, name: &str, tell: impl Fn(&str)) -> Result<ExitCode> {
    let look = |job: &Job| (news(job), job.status.phase.is_finished() || job.status.phase == Phase::Suspended);
    match watch(kubectl, name, &tell, look)? {
        End::Reached(job) if job.status.phase != Phase::Complete => return Ok(ExitCode::FAILURE),
        End::Reached(_) => {}
        End::Deleted(job) => tell(&completion(kubectl, name, job)?),
    }
    Ok(ExitCode::SUCCESS)
}

/// `ttlSecondsAfterFinished` can take a job away between two looks. Its Events still tell how it ended.
fn completion(kubectl: &Kubectl, name: &str, job: Option<Job>) -> Result<String> {
    let events = job.map_or(Ok(Vec::new()), |job| job.events(kubectl))?.into_iter();
    let events: Vec<_> = events.filter_map(|event| event.reason.zip(event.message)).collect();
    match (events.iter().find(|(reason, _)| Outcome::COMPLETIONS.contains(&reason.as_str())), events.last()) {
        (Some((reason, message)), _) => Ok(format!("Complete ({reason}): {message}")),
        (None, Some((reason, message))) => bail!("{name} has been deleted. Its last event was {reason}: {message}"),
        (None, None) => bail!("{name} has been deleted"),
    }
}

fn news(Job { status, typed, .. }: &Job) -> Vec<String> {
    let (reason, message) = verdict(status);
    let progress = status.progress.iter().filter(|progress| progress.updates > 0);
    let progress = progress.map(|progress| figures(progress, &typed.spec.limits(0)));
    progress.chain(troubles(status)).chain([format!("{:?} ({reason}): {message}", status.phase)]).collect()
}
