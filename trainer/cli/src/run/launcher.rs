//! Renders the plan as commands, as the operator renders it as pods.

use std::{
    env,
    ffi::OsString,
    net::{Ipv4Addr, TcpListener},
    os::fd::OwnedFd,
    path::{self, PathBuf},
    process::Stdio,
    thread,
};

use anyhow::{Context, Result, anyhow};
use rljob_crds::{
    Plan,
    plan::Launch,
    worker::{ADDRESS_VAR, CONFIG_VAR, CPUS_VAR, FILES_VAR, Limits, Listen, OUTCOME_VAR, TOKEN_VAR},
};
use rljob_proto::{
    auth::{Connection, Token},
    v1::control_client::ControlClient,
};
use tokio::process::Command;

use super::{
    exit::{Role, Worker},
    folder::{self, Folder},
};

const TRAINER: &str = "rljob-trainer";
const VISIBLE_GPUS_VAR: &str = "CUDA_VISIBLE_DEVICES";

pub struct Launcher<'a> {
    trainer: PathBuf,
    job: &'a str,
    plan: &'a Plan,
    limits: Limits,
    files: OsString,
    /// Each actor's share of this machine.
    actor_cores: usize,
    token: String,
    addresses: Vec<String>,
    /// Each goes to its learner, so that a dead learner's port refuses connections.
    listeners: Vec<Option<TcpListener>>,
}

impl<'a> Launcher<'a> {
    pub fn new(job: &'a str, plan: &'a Plan, limits: Limits, folders: &[PathBuf], actors: u32) -> Result<Self> {
        let uses_files = plan.settings.environment.python.is_some() || plan.settings.model.encoder_file.is_some();
        let files = env::join_paths(folders.iter().filter(|_| uses_files))
            .with_context(|| format!("cannot look for files in {folders:?}; use folders with no ':' in their names"))?;
        let actor_cores = thread::available_parallelism().map_or(1, usize::from).div_ceil(actors as usize);
        let mut secret = [0; 32];
        getrandom::fill(&mut secret).map_err(|error| anyhow!("cannot make the job's token: {error}"))?;
        let token = secret.iter().map(|byte| format!("{byte:02x}")).collect();
        let (mut addresses, mut listeners) = (Vec::new(), Vec::new());
        for _ in 0..plan.settings.learners.replicas {
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).context("cannot listen on 127.0.0.1")?;
            addresses.push(listener.local_addr()?.to_string());
            listeners.push(Some(listener));
        }
        Ok(Self { trainer: find_trainer()?, job, plan, limits, files, actor_cores, token, addresses, listeners })
    }

    /// A client of the first learner.
    pub fn control(&self) -> Result<ControlClient<Connection>> {
        Ok(ControlClient::new(Token::new(&self.token)?.connect(&self.addresses[0])?))
    }

    pub fn command(&mut self, worker: Worker, attempt: u32, folder: &Folder) -> Result<Command> {
        let launch = Launch { job: self.job, learners: &self.addresses, index: worker.index, attempt };
        let mut command = Command::new(&self.trainer);
        let config = match worker.role {
            Role::Actor => {
                command.arg("actor").stdin(Stdio::null());
                if env::var_os(CPUS_VAR).is_none() {
                    command.env(CPUS_VAR, self.actor_cores.to_string());
                }
                self.plan.actor(launch)
            }
            Role::Learner => {
                let listener = self.listeners[worker.index as usize].take().expect("a learner starts once");
                command.arg("learner").stdin(OwnedFd::from(listener));
                let learners = &self.plan.settings.learners;
                if learners.gpus > 0 && learners.replicas > 1 {
                    let visible = env::var(VISIBLE_GPUS_VAR).ok();
                    command.env(VISIBLE_GPUS_VAR, gpu_share(visible.as_deref(), worker.index, learners.gpus));
                }
                self.plan.learner(launch, Listen::Stdin, self.limits)
            }
        };
        let log = folder::append(&folder.log(worker))?;
        command.stdout(log.try_clone()?).stderr(log);
        command.env(CONFIG_VAR, serde_json::to_string(&config)?).env(TOKEN_VAR, &self.token);
        command.env(ADDRESS_VAR, Ipv4Addr::LOCALHOST.to_string()).env(FILES_VAR, &self.files);
        command.env(OUTCOME_VAR, path::absolute(folder.outcome(worker))?);
        Ok(command)
    }
}

fn find_trainer() -> Result<PathBuf> {
    let beside = env::current_exe().ok().map(|rljob| rljob.with_file_name(TRAINER));
    let path = env::var_os("PATH").unwrap_or_default();
    let on_path = env::split_paths(&path).filter(|folder| folder.is_absolute()).map(|folder| folder.join(TRAINER));
    beside.into_iter().chain(on_path).find(|candidate| candidate.is_file()).with_context(|| {
        format!("{TRAINER} is neither beside rljob nor on PATH; `make build` puts both in target/release")
    })
}

/// Every learner numbers its GPUs from 0, as in a pod, so learners on one machine must each see different ones.
fn gpu_share(visible: Option<&str>, learner: u32, gpus: u32) -> String {
    let share = (learner * gpus..).take(gpus as usize);
    let names: Vec<String> = match visible {
        None => share.map(|index| index.to_string()).collect(),
        Some(visible) => share.filter_map(|index| visible.split(',').nth(index as usize)).map(Into::into).collect(),
    };
    names.join(",")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn learners_take_consecutive_shares_of_the_visible_gpus() {
        assert_eq!(gpu_share(None, 1, 2), "2,3");
        assert_eq!(gpu_share(Some("7,5,GPU-a1,0"), 1, 2), "GPU-a1,0");
        assert_eq!(gpu_share(Some("7"), 1, 1), "");
    }
}
