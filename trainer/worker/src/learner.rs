//! The learner role: builds and runs a learner's first process, or one of the child ranks that it starts.

use std::sync::Arc;

use anyhow::{Context, Result, bail};
use rljob_checkpoint::Store;
use rljob_config::{
    outcome::Outcome,
    worker::{ADDRESS_VAR, Role},
};
use rljob_learner::{LearnerConfig, LearnerError, LearnerStatus, ParentLink};
use tokio::process::Command;

use crate::{
    config::{WorkerContext, required_variable},
    exit, files, metrics, pictures, program, records,
    tracking::JobTracker,
};

/// `link` connects a child rank to its parent. It is `None` in a learner's first process.
pub fn run(WorkerContext { config, credentials }: WorkerContext, link: Option<ParentLink>) -> Result<Outcome> {
    let Role::Learner(plan) = config.role else { bail!("this learner was given an actor's configuration") };
    program::enter_python(&config.settings, None)?;
    rljob_torch::limit_heaps();
    let address =
        required_variable(ADDRESS_VAR)?.parse().with_context(|| format!("{ADDRESS_VAR} is not an IP address"))?;
    let settings = files::resolve_encoder_path(config.settings)?;
    let (uid, attempt) = (config.uid, config.attempt);
    // A learner that is restarted or added joins a job whose settings have worked before.
    let is_job_proven = attempt > 0 || plan.view.number > 1;
    let learner = LearnerConfig { uid, attempt, plan, settings, learners: config.learners, address, credentials };
    let status = Arc::new(LearnerStatus::new(&learner, link.map_or(0, |link| link.local_rank)));
    let folder = learner.plan.folder.as_ref().filter(|_| learner.plan.keeps_records && link.is_none());
    let mut tracker = None;
    // The learner itself reports a storage that cannot be opened.
    if let Some(store) = folder.and_then(|folder| Store::open_through(learner.storage_server().as_ref(), folder).ok()) {
        if let Some(tracking) = &learner.settings.tracking {
            rljob_tracking::check(tracking)?;
            tracker = Some(Arc::new(JobTracker::new(
                config.job,
                learner.settings.clone(),
                learner.plan.limits,
                store.clone(),
                status.clone(),
            )));
        }
        records::start(store, config.index, status.clone(), tracker.clone());
    }
    let has_pictures = learner.settings.world_model().is_some() && link.is_none();
    if let Some(folder) = learner.plan.folder.as_ref().filter(|_| has_pictures) {
        pictures::start(learner.storage_server(), folder, status.clone());
    }
    if let Err(error) = learner.claim_devices(link.map_or(0, |link| link.local_rank)) {
        return Ok(Outcome { retryable: error.is_retryable(is_job_proven), ..LearnerError::from(error).outcome() });
    }

    let program = program::binary()?;
    let rank_command = |ParentLink { local_rank, parent_pid, memory_fd }: &ParentLink| {
        let mut command = Command::new(&program);
        command.args(["rank", &local_rank.to_string(), &parent_pid.to_string(), &memory_fd.to_string()]);
        command
    };
    let outcome = exit::run_with_shutdown(async |shutdown| {
        let result = match link {
            Some(link) => rljob_learner::run_child(learner, link, status.clone(), shutdown).await,
            None => {
                metrics::serve_learner(status.clone());
                rljob_learner::run(learner, status.clone(), shutdown, rank_command).await
            }
        };
        let outcome = result.unwrap_or_else(|error| match error {
            // Storage that has served the job may refuse only briefly, as while a token is renewed.
            LearnerError::Storage(_) if is_job_proven || status.claim().is_some() => {
                Outcome { retryable: true, ..error.outcome() }
            }
            _ => error.outcome(),
        });
        if let Some(tracker) = tracker {
            tracker.finish(&outcome, shutdown).await;
        }
        outcome
    })?;
    Ok(status.annotate(outcome))
}
