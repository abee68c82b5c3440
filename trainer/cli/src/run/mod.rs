//! `rljob run`: the workers that would be pods, as child processes on loopback.

mod display;
mod exit;
mod folder;
mod history;
mod launcher;
mod monitor;
mod process;
mod supervisor;
mod undo;

use std::{
    cell::Cell,
    fs, future,
    path::{Path, PathBuf},
    process::ExitCode,
    time::Instant,
};

use anyhow::{Context, Result, ensure};
use rljob_config::{
    Plan,
    outcome::{Outcome, Progress},
};
use rljob_crds::{RLJobSpec, manifest};
use rljob_supervision::poller::Poller;
use rljob_supervision::{autoscale::ScalingLimit, poll_result::PollResult};

use self::{display::Display, folder::Folder, launcher::Launcher, monitor::Monitor, supervisor::Supervisor};
use crate::{
    input::{self, Manifest},
    layout,
    signals::{Received, Signals},
    summary::Summary,
    text::{complain, say},
};

pub fn run(manifest: &Manifest, folders: &[PathBuf], output: Option<&Path>) -> Result<ExitCode> {
    let job = &manifest.job;
    ensure!(
        job.spec.actors.initial() > 0,
        "spec.actors.replicas: is 0, and no actor can join a local run later; add --set actors.replicas=2"
    );
    ensure!(
        job.spec.suspend != Some(true),
        "spec.suspend: is true, and a local run is suspended with Ctrl-C instead; add --set suspend=false"
    );
    // A parent-death signal fires when the thread that started the child ends, so only the main thread starts any.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(train(manifest, folders, output))
}

async fn train(Manifest { job, object }: &Manifest, folders: &[PathBuf], output: Option<&Path>) -> Result<ExitCode> {
    let started = Instant::now();
    let mut signals = Signals::listen().context("cannot listen for signals")?;
    let plan = Plan::new(&job.spec.resolve());
    let limits = job.spec.limits(0);
    let launcher = Launcher::new(input::name(job), &plan, limits, folders, job.spec.actors.most())?;
    let saves_elsewhere = plan.settings.storage.uri.is_some();
    let folder = Folder::claim(output, input::name(job), plan.settings.learners.replicas, saves_elsewhere)?;
    folder.check_records(&plan.settings)?;
    // An earlier run's records stand until this one trains, since it may yet be refused or have nothing left to do.
    let (is_ours, is_new) = (Cell::new(false), !folder.has_results());
    let take_over = |progress: Option<&Progress>| {
        if !is_ours.replace(true) {
            fs::remove_file(folder.path().join(layout::SUMMARY)).ok();
        }
        if !is_new && progress.is_some_and(|progress| progress.updates == folder.updates) {
            return Ok(());
        }
        let mut record = crate::plan::json(job, &Plan::new(&layout::settled(plan.settings.clone(), folder.path())));
        record["fileFolders"] = folders.iter().filter_map(|folder| folder.to_str()).collect();
        layout::write_json(folder.path(), layout::PLAN, &record)?;
        layout::write(folder.path(), layout::MANIFEST, &manifest::portable(object))
    };
    if is_new {
        take_over(None)?;
    }

    say(crate::plan::headline(job, &plan));
    say(format_args!("Results and logs: {}", folder.path().display()));
    let RLJobSpec { learners, actors, storage, .. } = &job.spec;
    let for_clusters = [
        ("pod templates", learners.template.is_some() || actors.template.is_some()),
        ("GPU resource names", learners.gpu_resource.is_some() || actors.gpu_resource.is_some()),
        ("hostNetwork and rdma", learners.host_network == Some(true) || learners.rdma.is_some()),
        ("claimName and secretName", storage.claim_name.is_some() || storage.secret_name.is_some()),
        ("storage.ephemeral and storage.size", storage.ephemeral == Some(true) || storage.size.is_some()),
        ("folders on a claim", storage.folder.is_some() && !saves_elsewhere),
        ("queues and schedulers", job.spec.scheduling.is_some()),
        ("TTLs", job.spec.ttl_seconds_after_finished.is_some()),
    ];
    for (what, _) in for_clusters.iter().filter(|(_, given)| *given) {
        complain(format_args!("note: {what} are not used in a local run"));
    }

    let display = Display::new(limits, folder.changes().pop());
    let mut monitor = Monitor::new(Poller::new(launcher.token()?), &folder, &display);
    let mut supervisor = Supervisor::new(&job.spec, ScalingLimit::of(&plan.settings), launcher, &folder, &display);
    let (poll, readings, mut signal) = (supervisor.poll(), monitor.readings(), None);
    let has_trained = |reading: &PollResult| reading.progress.as_ref().is_some_and(|it| it.updates != folder.updates);
    let take_over_in_time = async {
        if !is_ours.get() && readings.clone().wait_for(has_trained).await.is_ok() {
            take_over(None).unwrap_or_else(|error| display.note(&format!("{error:#}")));
        }
        future::pending().await
    };
    let cause = tokio::select! {
        biased;
        received = signals.next() => {
            signal = Some(received);
            None
        }
        end = supervisor.run(readings.clone()) => end.err().map(|cause| *cause),
        never = monitor.watch(poll) => match never {},
        never = take_over_in_time => never,
    };
    let learners = supervisor.stop(&mut signals).await;

    let mut summary = Summary::new(
        cause.or(signal.as_ref().map(Received::outcome)),
        &learners,
        &readings.borrow(),
        started.elapsed(),
    );
    if let Some(signal) = &signal {
        summary.explain_signal(signal, &limits, &learners);
    }
    monitor.finish(&summary.progress, &learners);
    display.finish(&summary);
    let is_refused = [Outcome::FOLDER_OWNED, Outcome::CHECKPOINT_MISMATCH].contains(&summary.reason.as_str());
    if !is_ours.get() && is_refused {
        folder.restore()?;
    } else if summary.progress.updates > 0 {
        // Only now is there sure to be a checkpoint, which settles the defaults that follow the environment.
        take_over(Some(&summary.progress))?;
    }
    if let Some(change) = summary.checkpoint.as_ref().and_then(|it| it.last_change.as_ref()).filter(|_| saves_elsewhere)
    {
        folder.record(change)?;
    }
    if is_ours.get() {
        layout::write_json(folder.path(), layout::SUMMARY, &summary)?;
    }
    Ok(match signal {
        _ if summary.completed() => ExitCode::SUCCESS,
        Some(signal) => signal.exit_code().into(),
        None => ExitCode::FAILURE,
    })
}
