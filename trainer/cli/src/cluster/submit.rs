//! `rljob submit`.

use std::{
    process::ExitCode,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, bail};
use rljob_crds::status::Phase;
use serde_json::json;

use super::{Kubectl, job::Job, kubectl::Format, status::troubles};
use crate::{
    figures::figures,
    input::{self, JobArgs},
    summary::verdict,
    text::{complain, emit, say},
};

const POLL_PERIOD: Duration = Duration::from_secs(1);
/// A new job usually has a status within this.
const OPERATOR_PATIENCE: Duration = Duration::from_secs(10);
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
    loop {
        let (lines, end) = match Job::find(kubectl, name) {
            Ok(None) => bail!("{name} has been deleted"),
            Ok(Some(job)) if !job.is_current() && started.elapsed() < OPERATOR_PATIENCE => (Vec::new(), None),
            Ok(Some(job)) => {
                answered = Instant::now();
                (news(&job), Some(job.status.phase).filter(|&phase| phase.is_finished() || phase == Phase::Suspended))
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

fn news(Job { status, typed, .. }: &Job) -> Vec<String> {
    let (reason, message) = verdict(status);
    let progress = status.progress.iter().filter(|progress| progress.updates > 0);
    let progress = progress.map(|progress| figures(progress, &typed.spec.limits(0)));
    progress.chain(troubles(status)).chain([format!("{:?} ({reason}): {message}", status.phase)]).collect()
}
