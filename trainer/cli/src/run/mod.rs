//! `rljob run`: runs a job on this machine. Its workers are child processes that connect over loopback.

mod debugger;
mod display;
mod exit;
mod failures;
mod folder;
mod launcher;
mod monitor;
mod process;
mod python_agent;
mod snapshot;
mod supervisor;
mod tracking;
mod worker;

use std::{future, path::Path, process::ExitCode, time::Instant};

use anyhow::{Context, Result, ensure};
use rljob_config::{Plan, outcome::Outcome};
use rljob_crds::RLJobSpec;
use rljob_supervision::{autoscale::ScalingLimit, poll_result::PollResult, poller::Poller};

pub use self::launcher::{VISIBLE_GPUS_VAR, visible_devices};
use self::{
    display::Display,
    folder::{Folder, RunDescription},
    launcher::Launcher,
    monitor::Monitor,
    python_agent::AgentFolder,
    supervisor::Supervisor,
    tracking::Tracking,
};
use crate::{
    events::{self, Event},
    input::{self, Manifest, UserFiles},
    layout,
    signals::{ReceivedSignal, Signals},
    summary::Summary,
    text::{print_error, print_line},
};

/// Fails if a valid job cannot run on this machine.
pub fn check(spec: &RLJobSpec) -> Result<()> {
    ensure!(
        !spec.has_own_trainer(),
        "has no spec.environment, so it runs a trainer of your own, which only a cluster can"
    );
    ensure!(
        spec.actors.initial() > 0,
        "spec.actors.replicas: is 0, and no actor can join a local run later; add --set actors.replicas=2"
    );
    ensure!(
        spec.suspend != Some(true),
        "spec.suspend: is true, and a local run is suspended with Ctrl-C instead; add --set suspend=false"
    );
    spec.resolve().tracking.iter().try_for_each(rljob_tracking::check)
}

pub fn run(manifest: &Manifest, files: &UserFiles, output: Option<&Path>) -> Result<ExitCode> {
    check(&manifest.job.spec)?;
    // A parent-death signal fires when the thread that started the child ends, so only the main thread starts any.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let resumed = output.and_then(|output| with_inherited_batch_size(manifest, output));
    runtime.block_on(train(resumed.as_ref().unwrap_or(manifest), files, output))
}

/// Returns the manifest with the batch size of the run in `output`, if its default would now be another.
fn with_inherited_batch_size(manifest: &Manifest, output: &Path) -> Option<Manifest> {
    let size = manifest.job.spec.inherited_batch_size(&folder::planned_settings(output)?)?;
    let (mut job, mut object) = (manifest.job.clone(), manifest.object.clone());
    job.spec.training.batch_size = Some(size);
    object["spec"]["training"]["batchSize"] = size.into();
    // A micro-batch that was written for the larger size holds the whole of the smaller.
    if job.spec.training.micro_batch_size.is_some_and(|steps| steps > size) {
        job.spec.training.micro_batch_size = Some(size);
        object["spec"]["training"]["microBatchSize"] = size.into();
    }
    Some(Manifest { job, object })
}

async fn train(manifest: &Manifest, files: &UserFiles, output: Option<&Path>) -> Result<ExitCode> {
    let job = &manifest.job;
    let started = Instant::now();
    let mut signals = Signals::listen().context("cannot listen for signals")?;
    let plan = Plan::new(&job.spec.resolve());
    let limits = job.spec.limits(0);
    let agent = plan.settings.python_agent().map(|_| AgentFolder::new()).transpose().context("cannot write to /tmp")?;
    // A run that was started from a script can be resumed from its folder's manifest.
    let kept =
        output.map(|output| output.join(layout::FILES)).filter(|kept| kept.join(layout::SCRIPT_MODULE).is_file());
    let definitions = files.definitions.clone().or(kept.and_then(|kept| kept.canonicalize().ok()));
    let folders: Vec<_> = files.folders.iter().cloned().chain(definitions).collect();
    let mut launcher = Launcher::new(input::name(job), plan.clone(), limits, &folders, job.spec.actors.max_replicas())?;
    launcher.variables.extend(agent.iter().flat_map(AgentFolder::variables));
    let saves_elsewhere = plan.settings.storage.uri.is_some();
    let folder = Folder::claim(output, input::name(job), saves_elsewhere)?;
    folder.check_records(&plan.settings)?;
    let description = RunDescription { manifest, settings: &plan.settings, files, agent: agent.as_ref() };
    // An earlier run's records stay until this run trains, since it may yet be refused or have nothing left to do.
    if folder.is_new {
        folder.take_over(&description, None)?;
    }

    events::emit(|| Event::Path(folder.path().into()));
    print_line(crate::plan::headline(job, &plan));
    print_line(format_args!("Results and logs: {}", folder.path().display()));
    note_cluster_only_fields(&job.spec, saves_elsewhere);

    let display = Display::new(limits, folder.changes().pop());
    agent
        .iter()
        .try_for_each(|agent| display.serve_debugger(&agent.socket()))
        .context("cannot listen for a debugger")?;
    let mut monitor = Monitor::new(Poller::new(launcher.credentials()?), &folder, &display);
    let mut supervisor = Supervisor::new(job, ScalingLimit::of(&plan.settings), launcher, &folder, &display)?;
    let poll = supervisor.poll();
    let poll_results = monitor.poll_results();
    let mut signal = None;
    let has_trained = |polled: &PollResult| {
        polled.progress.as_ref().is_some_and(|progress| progress.work_done() != folder.earlier_work)
    };
    let mut tracking = Tracking::new(&folder, &plan.settings, &display);
    let take_over_once_trained = async {
        if poll_results.clone().wait_for(has_trained).await.is_ok() {
            // Only a job that has begun has imported its agent's modules.
            if !folder.is_taken_over() || agent.is_some() {
                folder.take_over(&description, None).unwrap_or_else(|error| display.note(&format!("{error:#}")));
            }
            tracking.start();
        }
        future::pending().await
    };
    let failure = tokio::select! {
        biased;
        received = signals.next() => {
            signal = Some(received);
            None
        }
        end = supervisor.run(poll_results.clone()) => end.err().map(|failure| *failure),
        never = monitor.run(poll) => match never {},
        never = take_over_once_trained => never,
    };
    display.debugger.detach();
    signals.set_ending();
    let learners = supervisor.stop(&mut signals).await;

    let mut summary = Summary::new(
        failure.or(signal.as_ref().map(ReceivedSignal::outcome)),
        &learners,
        &poll_results.borrow(),
        started.elapsed(),
    );
    if let Some(signal) = &signal {
        summary.explain_signal(signal, &limits, &learners);
    }
    monitor.finish(&summary.progress, &learners);
    display.finish(&summary);
    let is_refused = [Outcome::FOLDER_OWNED, Outcome::CHECKPOINT_MISMATCH].contains(&summary.reason.as_str());
    if !folder.is_taken_over() && is_refused {
        folder.restore()?;
    } else if summary.progress.work_done() > 0 {
        // The plan is written again, because only at this point is there sure to be a checkpoint, which determines the
        // defaults that depend on the environment.
        folder.take_over(&description, Some(&summary.progress))?;
    }
    if saves_elsewhere && let Some(change) = summary.checkpoint.as_ref().and_then(|status| status.last_change.as_ref())
    {
        folder.record_change(change)?;
    }
    if folder.is_taken_over() {
        layout::write_json(folder.path(), layout::SUMMARY, &summary)?;
    }
    if folder.is_taken_over() && summary.progress.work_done() > 0 {
        tracking.finish(&summary, &mut signals).await;
    }
    events::emit(|| Event::Summary(serde_json::json!(summary)));
    Ok(match signal {
        _ if summary.completed() => ExitCode::SUCCESS,
        Some(signal) => signal.exit_code().into(),
        None => ExitCode::FAILURE,
    })
}

/// Prints a note for each kind of field in `spec` that has an effect only on a cluster.
fn note_cluster_only_fields(spec: &RLJobSpec, saves_elsewhere: bool) {
    let RLJobSpec { learners, actors, storage, .. } = spec;
    let fields = [
        ("pod templates", learners.template.is_some() || actors.template.is_some()),
        ("GPU resource names", learners.gpu_resource.is_some() || actors.gpu_resource.is_some()),
        ("hostNetwork and rdma", learners.host_network == Some(true) || learners.rdma.is_some()),
        ("claimName and secretName", storage.claim_name.is_some() || storage.secret_name.is_some()),
        ("storage.ephemeral and storage.size", storage.ephemeral == Some(true) || storage.size.is_some()),
        ("folders on a claim", storage.folder.is_some() && !saves_elsewhere),
        ("queues and schedulers", spec.scheduling.is_some()),
        ("TTLs", spec.ttl_seconds_after_finished.is_some()),
    ];
    for (name, _) in fields.iter().filter(|(_, is_set)| *is_set) {
        print_error(format_args!("note: {name} are not used in a local run"));
    }
}
