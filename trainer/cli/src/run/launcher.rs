//! Renders the plan as commands, as the operator renders it as pods.

use std::{
    env,
    ffi::OsString,
    hash::{BuildHasher, RandomState},
    io,
    net::{Ipv4Addr, SocketAddr, TcpListener},
    ops::Range,
    os::fd::OwnedFd,
    path::{self, PathBuf},
    process::Stdio,
    thread,
};

use anyhow::{Context, Result, anyhow, ensure};
use rljob_config::{
    Plan,
    local_gpus::LocalGpus,
    outcome::Outcome,
    plan::Launch,
    worker::{
        self, ADDRESS_VAR, Addresses, CONFIG_VAR, CPUS_VAR, FILES_VAR, Limits, Listen, OUTCOME_VAR, PLAINTEXT_VAR,
        TOKEN_VAR, Transport,
    },
};
use rljob_crds::pods::Role;
use rljob_membership::View;
use rljob_proto::credentials::{Credentials, generate_token};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::process::Command;

use super::{folder::Folder, worker::Worker};
use crate::{layout, trainer};

/// The ports on which the first learner may listen. They are below Linux's range of ephemeral ports.
const PORTS: Range<u16> = 20_000..31_000;
const OPENMP_WAIT_VAR: &str = "OMP_WAIT_POLICY";
pub const VISIBLE_GPUS_VAR: &str = "CUDA_VISIBLE_DEVICES";
/// Selects the GPU that MuJoCo renders on, since EGL ignores `CUDA_VISIBLE_DEVICES`.
const RENDERING_GPU_VAR: &str = "MUJOCO_EGL_DEVICE_ID";

pub struct Launcher<'a> {
    trainer: PathBuf,
    job: &'a str,
    plan: Plan,
    gpus: LocalGpus,
    max_actors: u32,
    limits: Limits,
    files: OsString,
    /// The number of this machine's cores that each actor may use.
    actor_cores: usize,
    token: String,
    transport: Transport,
    uid: String,
    /// Each learner's socket. It stays open when the learner exits, so callers are served as soon as the replacement is
    /// up.
    listeners: Vec<(TcpListener, SocketAddr)>,
    /// Further environment variables for every worker.
    pub variables: Vec<(&'static str, PathBuf)>,
}

impl<'a> Launcher<'a> {
    pub fn new(job: &'a str, plan: Plan, limits: Limits, folders: &[PathBuf], actors: u32) -> Result<Self> {
        let files = trainer::files(&plan.settings, folders)?;
        let gpus = LocalGpus::new(&plan.settings, actors).map_err(anyhow::Error::msg)?;
        let actor_cores = thread::available_parallelism().map_or(1, usize::from).div_ceil(actors as usize);
        let random = || generate_token().map_err(|error| anyhow!("cannot make the job's token: {error}"));
        let token = random()?;
        let uid = random()?[..16].into();
        let listeners = listen(plan.settings.learners.replicas).context("cannot listen on 127.0.0.1")?;
        Ok(Self {
            trainer: trainer::find()?,
            job,
            plan,
            gpus,
            max_actors: actors,
            limits,
            files,
            actor_cores,
            token,
            transport: if env::var(PLAINTEXT_VAR).as_deref() == Ok("1") {
                Transport::Plaintext
            } else {
                Transport::MutualTls
            },
            uid,
            listeners,
            variables: Vec::new(),
        })
    }

    /// Prepares for starting `replicas` learners. After a failure nothing has changed.
    pub fn resize(&mut self, replicas: u32) -> Result<()> {
        let mut settings = self.plan.settings.clone();
        settings.learners.replicas = replicas;
        if replicas as usize > self.listeners.len() {
            let gpus = LocalGpus::new(&settings, self.max_actors).map_err(anyhow::Error::msg)?;
            ensure!(
                gpus.actors == self.gpus.actors,
                "the further learners' GPUs are the actors'; start the run again with more learners"
            );
            self.require_gpus(gpus.gpus_needed()).map_err(|outcome| anyhow!(outcome.message))?;
            let ports = (self.address(0).port()..).take(replicas as usize).skip(self.listeners.len());
            let further: Vec<_> =
                ports.map(bind).collect::<io::Result<_>>().context("cannot listen on the next learner's port")?;
            self.listeners.extend(further);
            self.gpus = gpus;
        }
        self.plan = Plan::new(&settings);
        Ok(())
    }

    /// Checks that the machine has enough GPUs. A worker cannot check that, since it sees only the GPUs assigned to it.
    pub fn check_gpus(&self) -> Result<(), Box<Outcome>> {
        self.require_gpus(self.gpus.gpus_needed())
    }

    fn require_gpus(&self, needed: u32) -> Result<(), Box<Outcome>> {
        if needed == 0 {
            return Ok(());
        }
        let machine = trainer::inspect(&self.trainer, false);
        let machine = machine.map_err(|error| Outcome::failure("Crashed", format!("{error:#}"), false))?;
        let with_advice = |shortage| format!("{shortage}. Lower learners.gpus or actors.gpus; with 0 they use the CPU");
        Ok(machine.gpus.require(needed).map_err(|shortage| Outcome::failure("NoGpu", with_advice(shortage), false))?)
    }

    pub fn credentials(&self) -> Result<Credentials> {
        Ok(Credentials::new(&self.token, self.transport)?)
    }

    /// Returns the most learners that the run has had.
    pub fn learners(&self) -> u32 {
        self.listeners.len() as u32
    }

    pub fn address(&self, learner: u32) -> SocketAddr {
        self.listeners[learner as usize].1
    }

    pub fn command(&self, worker: Worker, attempt: u32, view: &View, folder: &Folder) -> Result<Command> {
        let output = folder.path().to_str().context("the output folder's name is not UTF-8; choose another")?;
        let host = Ipv4Addr::LOCALHOST.to_string();
        let port = self.address(0).port();
        let launch = Launch {
            job: self.job,
            uid: &self.uid,
            output: Some(output),
            learners: Addresses::Numbered { count: view.addressed_learners(), host, port, port_step: 1 },
            transport: self.transport,
            index: worker.index,
            attempt,
            owner: Some(&folder.owner),
            storage_server: None,
            view: Some(view),
        };
        let mut command = Command::new(&self.trainer);
        command.envs(self.variables.clone());
        let visible = env::var(VISIBLE_GPUS_VAR).ok();
        let config = match worker.role {
            Role::Actor => {
                command.arg("actor").stdin(Stdio::null());
                if env::var_os(CPUS_VAR).is_none() {
                    command.env(CPUS_VAR, self.actor_cores.to_string());
                }
                let gpu = visible_devices(
                    visible.as_deref(),
                    self.gpus.actors.get(worker.index as usize).copied().as_slice(),
                );
                if gpu.parse::<u32>().is_ok() && env::var_os(RENDERING_GPU_VAR).is_none() {
                    command.env(RENDERING_GPU_VAR, &gpu);
                }
                command.env(VISIBLE_GPUS_VAR, gpu);
                self.plan.actor(launch)
            }
            Role::Learner => {
                let listener = self.listeners[worker.index as usize].0.try_clone()?;
                command.arg("learner").stdin(OwnedFd::from(listener));
                command.envs(self.plan.settings.learners.gpus.iter().flat_map(|gpus| &gpus.nccl));
                command.env(
                    VISIBLE_GPUS_VAR,
                    visible_devices(visible.as_deref(), &self.gpus.learners[worker.index as usize]),
                );
                let mut config = self.plan.learner(launch, Listen::Stdin, self.limits);
                if let worker::Role::Learner(plan) = &mut config.role {
                    self.gpus.shrink_budgets(plan);
                }
                config
            }
        };
        // Idle threads would otherwise spin on the cores that the other workers need.
        if env::var_os(OPENMP_WAIT_VAR).is_none() {
            command.env(OPENMP_WAIT_VAR, "PASSIVE");
        }
        let log = layout::append(&folder.log(worker))?;
        command.stdout(log.try_clone()?).stderr(log);
        command.env(CONFIG_VAR, serde_json::to_string(&config)?).env(TOKEN_VAR, &self.token);
        command.env(ADDRESS_VAR, Ipv4Addr::LOCALHOST.to_string()).env(FILES_VAR, &self.files);
        command.env(OUTCOME_VAR, path::absolute(folder.outcome(worker))?);
        Ok(command)
    }
}

/// Binds a socket for each learner. The ports are consecutive, so that a worker's configuration need not list them.
fn listen(learners: u32) -> io::Result<Vec<(TcpListener, SocketAddr)>> {
    let hard_limit = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: hard_limit, maximum: hard_limit }).ok();
    let try_once = |attempt| {
        let first = PORTS.start + (RandomState::new().hash_one(attempt) % PORTS.len() as u64) as u16;
        (first..).take(learners as usize).map(bind).collect::<io::Result<_>>()
    };
    (1..100).fold(try_once(0), |result, attempt| result.or_else(|_| try_once(attempt)))
}

fn bind(port: u16) -> io::Result<(TcpListener, SocketAddr)> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))?;
    let address = listener.local_addr()?;
    Ok((listener, address))
}

/// Returns a worker's `CUDA_VISIBLE_DEVICES`, which makes it number its GPUs from 0, as in a pod. `indices` refer to
/// the entries of `visible`, this process's value of that variable, if it is set.
pub fn visible_devices(visible: Option<&str>, indices: &[u32]) -> String {
    let name = |&index: &u32| match visible {
        None => Some(index.to_string()),
        Some(visible) => visible.split(',').nth(index as usize).map(|name| name.trim().into()),
    };
    indices.iter().filter_map(name).collect::<Vec<_>>().join(",")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn indices_count_within_the_visible_gpus() {
        assert_eq!(visible_devices(None, &[2, 3]), "2,3");
        assert_eq!(visible_devices(Some("7,5, GPU-a1,0"), &[2, 3]), "GPU-a1,0");
        assert_eq!(visible_devices(Some("7"), &[]), "");
    }
}
