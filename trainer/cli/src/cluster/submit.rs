//! `rljob submit`.

use std::{
    process::ExitCode,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, bail};
use rljob_crds::{outcome::Outcome, status::Phase};
use serde_json::json;

use super::{
    Kubectl,
    job::{Job, OPERATOR_PATIENCE},
    kubectl::Format,
    status::troubles,
};
use crate::{
    figures::figures,
    input::{self, JobArgs},
    summary::verdict,
    text::{complain, emit, say},
};

const POLL_PERIOD: Duration = Duration::from_secs(1);
/// For how long a cluster may be out of reach.
const OUTAGE_PATIENCE: Duration = Duration::from_secs(120);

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
    let (started, mut answered, mut told) = (Instant::now(), Instant::now(), Vec::new());
    let mut last = None;
    loop {
        let (lines, end) = match Job::find(kubectl, name) {
            Ok(None) => (vec![completion(kubectl, name, last.take())?], Some(Phase::Complete)),
            Ok(Some(job)) => {
                answered = Instant::now();
                let job = last.insert(job);
                let end = Some(job.status.phase).filter(|&phase| phase.is_finished() || phase == Phase::Suspended);
                let is_early = !job.is_current() && started.elapsed() < OPERATOR_PATIENCE;
                if is_early { (Vec::new(), None) } else { (news(job), end) }
            }
            Err(error) if answered.elapsed() < OUTAGE_PATIENCE => (vec![format!("trying again: {error:#}")], None),
            Err(error) => return Err(error.context(format!("lost sight of {name}, which may still be running"))),
        };
        lines.iter().filter(|line| !told.contains(*line)).for_each(|line| tell(line));
        told = lines;
        if let Some(phase) = end {
            return Ok(if phase == Phase::Complete { ExitCode::SUCCESS } else { ExitCode::FAILURE });
        }
        thread::sleep(POLL_PERIOD);
    }
}

/// `ttlSecondsAfterFinished` can take a job away between two looks. Its Events still tell how it ended.
fn completion(kubectl: &Kubectl, name: &str, job: Option<Job>) -> Result<String> {
    let events = job.map_or(Ok(Vec::new()), |job| job.events(kubectl))?.into_iter();
    let events: Vec<_> = events.filter_map(|event| event.reason.zip(event.message)).collect();
    let is_completion = |reason: &str| reason.ends_with("Reached") || reason == Outcome::LEARNERS_SUCCEEDED;
    match (events.iter().find(|(reason, _)| is_completion(reason)), events.last()) {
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
