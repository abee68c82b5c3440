//! Wires a learner, or one of its further ranks.

use std::{env, sync::Arc};

use anyhow::{Context, Result, bail};
use rljob_config::{
    outcome::Outcome,
    worker::{ADDRESS_VAR, Role},
};
use rljob_learner::{Learner, LearnerError, LearnerStatus, Link};
use tokio::process::Command;

use crate::{
    config::{Launch, variable},
    exit, files, metrics, records,
};

pub fn run(Launch { config, token }: Launch, link: Option<Link>) -> Result<Outcome> {
    let Role::Learner(plan) = config.role else { bail!("this learner was given an actor's configuration") };
    let address = variable(ADDRESS_VAR)?.parse().with_context(|| format!("{ADDRESS_VAR} is not an IP address"))?;
    let board = Arc::new(LearnerStatus::new(config.index, plan.limits));
    let settings = files::with_encoder_found(config.settings)?;
    let (uid, attempt) = (config.uid, config.attempt);
    let learner = Learner { uid, attempt, plan, settings, learners: config.learners.list(), address, token };
    if let Some(folder) = learner.plan.folder.as_ref().filter(|_| learner.plan.keeps_records && link.is_none()) {
        records::keep(learner.storage_server(), folder, config.index, board.clone());
    }
    if let Err(error) = learner.claim_devices(link.map_or(0, |link| link.place)) {
        return Ok(Outcome { retryable: error.may_pass(attempt), ..LearnerError::from(error).outcome() });
    }

    let program = env::current_exe()?;
    let child = |Link { place, parent, memory }: &Link| {
        let mut command = Command::new(&program);
        command.args(["rank", &place.to_string(), &parent.to_string(), &memory.to_string()]);
        command
    };
    let outcome = exit::until_done(async |leaving| {
        let result = match link {
            Some(link) => tokio::select! {
                result = learner.run_child(link) => result,
                _ = leaving.wait() => Err(LearnerError::Interrupted),
            },
            None => {
                metrics::serve_learner(board.clone());
                learner.run(board.clone(), leaving, child).await
            }
        };
        result.unwrap_or_else(|error| error.outcome())
    })?;
    Ok(board.annotate(outcome))
}
