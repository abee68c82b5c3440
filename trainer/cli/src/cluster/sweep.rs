//! Runs a sweep's trials on a cluster: submits those that are not there, and fetches each when it ends.

use std::{
    collections::BTreeMap,
    path::Path,
    process::ExitCode,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use rljob_crds::{RLJob, status::Phase};
use serde_json::{Value, json};

use super::{
    fetch::fetch,
    job::KIND,
    kubectl::{Flags, Kubectl},
    watch::TIMEOUT,
};
use crate::{
    conditions::{explain_phase, problem_lines},
    input, layout,
    summary::Summary,
    sweep::{SWEEP_LABEL, Tally, Trial},
    text::{count, print_line},
};

const POLL_INTERVAL: Duration = Duration::from_secs(2);
const ADVICE: &str =
    "Delete a failed trial's RLJob and its folder, or resume a suspended one, and run the command again.";

/// `others` are the objects of other kinds in the manifest's file.
pub fn sweep(
    [before, after]: [Flags; 2],
    missing: &[&Trial],
    mut tally: Tally,
    others: Vec<Value>,
    output: &Path,
) -> Result<ExitCode> {
    let first = &missing[0].manifest;
    let kubectl = Kubectl::new(before, after).with_namespace(first.job.metadata.namespace.as_deref());
    let selector =
        format!("{SWEEP_LABEL}={}", first.object["metadata"]["labels"][SWEEP_LABEL].as_str().unwrap_or_default());
    let list = || -> Result<BTreeMap<String, RLJob>> {
        let jobs: Vec<RLJob> = kubectl.list(KIND, &format!("--selector={selector}"))?;
        Ok(jobs.into_iter().map(|job| (input::name(&job).into(), job)).collect())
    };
    let submitted = submit(&kubectl, missing, &list()?, others)?;
    print_line(format_args!(
        "Submitted {} with the label {selector}. Ctrl-C leaves them running, and the same command fetches them later",
        count(submitted as u32, "trial")
    ));

    let mut waiting: Vec<_> = missing.iter().map(|&trial| (trial, None)).collect();
    let mut last_answer = Instant::now();
    while !waiting.is_empty() {
        thread::sleep(POLL_INTERVAL);
        let jobs = match list() {
            Ok(jobs) => jobs,
            Err(_) if last_answer.elapsed() < TIMEOUT => continue,
            Err(error) => return Err(error.context("gave up waiting for the trials, which are left as they are")),
        };
        if jobs.values().any(|job| job.status.is_some()) || jobs.is_empty() {
            last_answer = Instant::now();
        }
        ensure!(
            last_answer.elapsed() < TIMEOUT,
            "no operator has taken the trials up; check that one runs, and that its chart covers the namespace"
        );
        let in_phase = |phase| {
            jobs.values().filter(|job| job.status.as_ref().map_or(Phase::Pending, |it| it.phase) == phase).count()
        };
        let pending = in_phase(Phase::Pending) + in_phase(Phase::Queued);
        tally.show(&format!("{} running, {pending} pending", in_phase(Phase::Running)));
        waiting.retain_mut(|(trial, shown_problem)| {
            let name = input::name(&trial.manifest.job);
            let Some(job) = jobs.get(name) else {
                tally.add(trial, Err(format!("{name} was deleted before it could be fetched")));
                return false;
            };
            let Some(status) = &job.status else { return true };
            let stays_suspended = status.phase == Phase::Suspended && job.spec.suspend == Some(true);
            if !status.phase.is_finished() && !stays_suspended {
                if let Some(problem) = problem_lines(status).next().filter(|it| Some(it) != shown_problem.as_ref()) {
                    tally.note(trial, shown_problem.insert(problem));
                }
                return true;
            }
            let is_fetched = fetch(&kubectl, name, &trial.folder, None).map_err(|error| format!("{error:#}"));
            let has_lost_results =
                is_fetched != Ok(true) && status.phase == Phase::Complete && job.spec.storage.ephemeral != Some(true);
            if has_lost_results {
                // Without its summary, the next sweep fetches the trial again.
                if is_fetched.is_ok() {
                    std::fs::remove_file(trial.folder.join(layout::SUMMARY)).ok();
                }
                let cause = is_fetched.err().unwrap_or("its checkpoints could not be fetched".into());
                tally.add(trial, Err(format!("{name} is complete ({}), but {cause}", explain_phase(status).0)));
            } else {
                tally.add(trial, Ok(json!(Summary::from_status(status))));
            }
            false
        });
    }
    Ok(tally.finish(output, ADVICE))
}

/// Creates the trials that do not exist, once the API server has accepted all of them. Returns their number.
fn submit(
    kubectl: &Kubectl,
    trials: &[&Trial],
    existing: &BTreeMap<String, RLJob>,
    others: Vec<Value>,
) -> Result<usize> {
    let mut new = Vec::new();
    for Trial { manifest, name: trial, .. } in trials {
        let name = input::name(&manifest.job);
        let Some(found) = existing.get(name) else {
            new.push(manifest.object.clone());
            continue;
        };
        let (found, wanted) = (&found.spec, &manifest.job.spec);
        ensure!(
            found.resolve() == wanted.resolve() && found.stop == wanted.stop,
            "{trial}: the cluster has {name} with other settings; give this sweep another metadata.name, or first run \
             `kubectl delete rljob {name}`"
        );
    }
    if new.is_empty() {
        return Ok(0);
    }
    let list = |items: &[Value]| json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string();
    kubectl.run_with_input(&["create", "--filename=-", "--dry-run=server"], list(&new).as_bytes())?;
    kubectl.run_with_input(&["apply", "--filename=-"], list(&[&others[..], &new].concat()).as_bytes())?;
    Ok(new.len())
}
