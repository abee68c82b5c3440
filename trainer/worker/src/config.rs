//! Reads the worker's configuration and the job's token from the environment variables that the runner sets.

use std::env;

use anyhow::{Context, Result, ensure};
use rljob_config::worker::{CONFIG_VAR, CONFIG_VERSION, TOKEN_VAR, WorkerConfig};
use rljob_proto::credentials::Credentials;

pub struct WorkerContext {
    pub config: WorkerConfig,
    pub credentials: Credentials,
}

pub fn required_variable(name: &str) -> Result<String> {
    env::var(name).ok().with_context(|| format!("{name} is not set; start workers with `rljob run` or the operator"))
}

pub fn read() -> Result<WorkerConfig> {
    let json: serde_json::Value =
        serde_json::from_str(&required_variable(CONFIG_VAR)?).with_context(|| format!("{CONFIG_VAR} is not JSON"))?;
    ensure!(
        json["version"].as_u64().is_some_and(|version| (1..=CONFIG_VERSION.into()).contains(&version)),
        "{CONFIG_VAR} has version {}, and this trainer reads versions up to {CONFIG_VERSION}; \
         use a trainer of the same release as the operator or `rljob`",
        json["version"]
    );
    serde_json::from_value(json).with_context(|| format!("{CONFIG_VAR} is malformed"))
}

impl WorkerContext {
    pub fn from_environment() -> Result<Self> {
        let config = read()?;
        ensure!(config.learners.count() > 0, "{CONFIG_VAR} names no learner");
        tracing::info!(job = config.job, index = config.index, attempt = config.attempt, "starting");
        Ok(Self { credentials: Credentials::new(&required_variable(TOKEN_VAR)?, config.transport)?, config })
    }
}
