//! Waits for a job, and says what it does meanwhile.

use std::{
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow};

use super::{Kubectl, job::Job};

const POLL_PERIOD: Duration = Duration::from_millis(750);
/// A job that is new or edited usually has a status to match within this.
const USUAL_DELAY: Duration = Duration::from_secs(10);
/// For how long the cluster or its operator may be away.
const PATIENCE: Duration = Duration::from_secs(120);

pub enum End {
    Reached(Job),
    /// With the job as it was last seen.
    Deleted(Option<Job>),
}

/// `look` gives a job's news, and whether the wait is over. It sees only a status that matches the spec.
pub fn watch(
    kubectl: &Kubectl,
    name: &str,
    tell: impl Fn(&str),
    look: impl Fn(&Job) -> (Vec<String>, bool),
) -> Result<End> {
    let (mut heard, mut told, mut last) = (Instant::now(), Vec::new(), None);
    loop {
        let seen = match Job::find(kubectl, name) {
            Ok(None) => return Ok(End::Deleted(last)),
            Ok(Some(job)) => {
                Some(last.insert(job)).filter(|job| job.is_current()).map(|job| look(job)).ok_or_else(|| {
                    anyhow!("no operator has taken it up; check that one runs, and that its chart covers the namespace")
                })
            }
            Err(error) => Err(error),
        };
        heard = if seen.is_ok() { Instant::now() } else { heard };
        let (lines, is_over) = match seen {
            Ok(news) => news,
            Err(_) if heard.elapsed() < USUAL_DELAY => (told.clone(), false),
            Err(error) if heard.elapsed() < PATIENCE => (vec![format!("still waiting: {error:#}")], false),
            Err(error) => return Err(error.context(format!("gave up waiting for {name}, which is left as it is"))),
        };
        lines.iter().filter(|line| !told.contains(*line)).for_each(|line| tell(line));
        told = lines;
        if let Some(job) = last.take_if(|_| is_over) {
            return Ok(End::Reached(job));
        }
        thread::sleep(POLL_PERIOD);
    }
}
