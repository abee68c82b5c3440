//! Learners and actors that a test starts without a runner, in any order and with any configuration.

use std::{
    collections::HashMap,
    fs::{self, File},
    net::{Ipv4Addr, SocketAddr},
    os::fd::OwnedFd,
    path::Path,
    process::{Child, Command},
};

use rljob_config::{
    Plan,
    outcome::Outcome,
    plan::Launch,
    worker::{ADDRESS_VAR, Addresses, CONFIG_VAR, Limits, Listen, OUTCOME_VAR, TOKEN_VAR, Transport, WorkerConfig},
};
use rljob_membership::{
    View,
    view_change::{Health, Learner, Size, next_view},
};
use rljob_proto::{
    credentials::{Connection, Credentials},
    v1::{self, GetProgressRequest, Report, control_client::ControlClient},
};
use rustix::{
    net::{self, AddressFamily, SocketFlags, SocketType},
    process::{Pid, Resource, Rlimit, prlimit},
};
use serde_json::Value;
use tempfile::TempDir;
use tokio::runtime::{Builder, Runtime};

use crate::{
    local::{Process, binary, rljob},
    wait::eventually,
};

pub const TOKEN: &str = "a-token-for-tests";

pub fn credentials(token: &str) -> Credentials {
    Credentials::new(token, Transport::MutualTls).expect("the token is valid")
}

/// The workers of a CartPole job with no stop condition. Each has a name such as `actor-0` or, to tell attempts apart,
/// `actor-0-old`. Dropping this kills them.
pub struct TestWorkers {
    pub runtime: Runtime,
    plan: Plan,
    /// The learners' sockets. All are bound in advance, and each refuses connections until its learner starts.
    sockets: Vec<OwnedFd>,
    addresses: Vec<String>,
    children: HashMap<String, Child>,
    starts: HashMap<String, u32>,
    /// It always lists all learners, as that of a runner that cannot reach them.
    view: View,
    scratch: TempDir,
}

impl TestWorkers {
    /// Plans the job and starts no worker. Each of `settings` is passed to `--set`.
    pub fn new(settings: &[&str]) -> Self {
        let settings = settings.iter().flat_map(|setting| ["--set", setting]);
        let output = rljob().args(["plan", "examples/cartpole.yaml", "--json"]).args(settings).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let mut json: Value = serde_json::from_slice(&output.stdout).unwrap();
        let plan = Plan::new(&serde_json::from_value(json["settings"].take()).unwrap());
        let bind = |_| {
            let socket = net::socket_with(AddressFamily::INET, SocketType::STREAM, SocketFlags::CLOEXEC, None).unwrap();
            net::bind(&socket, &SocketAddr::from((Ipv4Addr::LOCALHOST, 0))).unwrap();
            let address = SocketAddr::try_from(net::getsockname(&socket).unwrap()).unwrap();
            (socket, address.to_string())
        };
        let (sockets, addresses) = (0..plan.settings.learners.replicas).map(bind).unzip();
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let scratch = TempDir::new().unwrap();
        Self {
            runtime,
            plan,
            sockets,
            addresses,
            children: HashMap::new(),
            starts: HashMap::new(),
            view: View::default(),
            scratch,
        }
    }

    pub fn start(&mut self, worker: &str) {
        self.start_with(worker, |_| {});
    }

    pub fn start_with(&mut self, worker: &str, edit: impl FnOnce(&mut WorkerConfig)) {
        self.start_command(Command::new(binary("rljob-trainer")), worker, edit);
    }

    /// Starts a worker with `command`, which must run `rljob-trainer`.
    pub fn start_command(&mut self, mut command: Command, worker: &str, edit: impl FnOnce(&mut WorkerConfig)) {
        let [role, index, ..] = worker.split('-').collect::<Vec<_>>()[..] else { panic!("a role and an index") };
        let starts = self.starts.entry(format!("{role}-{index}")).or_default();
        let attempt = *starts;
        *starts += 1;
        let replicas = self.plan.settings.learners.replicas;
        let learner = |index| {
            let attempt = self.starts.get(&format!("learner-{index}")).map_or(0, |starts| starts - 1);
            Learner { attempt, health: Health::Absent }
        };
        let learners: Vec<_> = (0..replicas).map(learner).collect();
        if let Some(view) = next_view(&self.view, Size { replicas, min_replicas: 1 }, &learners) {
            self.view = view;
        }
        let (view, output) = (Some(&self.view), self.scratch.path().to_str());
        let learners = Addresses::Listed(self.addresses.clone());
        let index = index.parse().unwrap();
        let launch = Launch { job: "workers", uid: "1", output, learners, index, attempt, view, ..Launch::default() };
        command.envs(rljob().get_envs().filter_map(|(name, value)| Some((name, value?))));
        let mut config = if role == "learner" {
            let socket = self.sockets[launch.index as usize].try_clone().unwrap();
            net::listen(&socket, 128).unwrap();
            command.stdin(socket);
            self.plan.learner(launch, Listen::Stdin, Limits::default())
        } else {
            self.plan.actor(launch)
        };
        edit(&mut config);
        let file = self.scratch.path().join(worker);
        command.arg(role).env(CONFIG_VAR, serde_json::to_string(&config).unwrap()).env(TOKEN_VAR, TOKEN);
        command.env(ADDRESS_VAR, "127.0.0.1").env(OUTCOME_VAR, file.with_extension("json"));
        self.children.insert(worker.into(), command.stderr(File::create(file).unwrap()).spawn().unwrap());
    }

    /// Limits a worker's data segment, so that allocations beyond `bytes` fail.
    pub fn limit_memory(&self, worker: &str, bytes: u64) {
        let limit = Rlimit { current: Some(bytes), maximum: Some(bytes) };
        prlimit(Some(Pid::from_child(&self.children[worker])), Resource::Data, limit).unwrap();
    }

    pub fn process(&self, worker: &str) -> Process {
        Process::find(self.children[worker].id()).expect("the worker has not been reaped")
    }

    /// Returns the job's run folder.
    pub fn folder(&self) -> &Path {
        self.scratch.path()
    }

    pub fn kill(&mut self, worker: &str) {
        let mut child = self.children.remove(worker).expect("the worker was started");
        child.kill().unwrap();
        child.wait().unwrap();
    }

    #[track_caller]
    pub fn await_log(&self, worker: &str, text: &str) {
        let log = || fs::read_to_string(self.scratch.path().join(worker)).unwrap();
        eventually(&format!("{worker} to log {text:?}"), || log().contains(text).then_some(()));
    }

    /// Waits for a worker to exit, and returns its outcome.
    #[track_caller]
    pub fn outcome(&mut self, worker: &str) -> Outcome {
        let child = self.children.get_mut(worker).expect("the worker was started");
        let status = eventually(&format!("{worker} to exit"), || child.try_wait().unwrap());
        let text = fs::read_to_string(self.scratch.path().join(worker).with_extension("json")).unwrap();
        let outcome = Outcome::from_json(&text).unwrap();
        assert_eq!(status.success(), outcome.success);
        outcome
    }

    pub fn address(&self, learner: usize) -> &str {
        &self.addresses[learner]
    }

    /// Connects to learner 0.
    pub fn connect(&self, token: &str) -> Connection {
        let _entered = self.runtime.enter();
        credentials(token).connect(&self.addresses[0]).unwrap()
    }

    #[track_caller]
    pub fn await_report(&self, what: &str, predicate: impl Fn(&Report) -> bool) -> Report {
        let mut control = ControlClient::new(self.connect(TOKEN));
        eventually(what, || {
            Some(self.runtime.block_on(control.get_progress(GetProgressRequest {})).ok()?.into_inner())
                .filter(&predicate)
        })
    }

    /// Waits for `count` more updates.
    #[track_caller]
    pub fn await_updates(&self, count: u64) {
        let updates = |report: &Report| report.progress.as_ref().map_or(0, |progress| progress.updates);
        let before = updates(&self.await_report("a report", |_| true));
        self.await_report("training to advance", |report| updates(report) >= before + count);
    }

    /// Sends a limit on environment steps to learner 0 only.
    pub fn limit_steps(&self, revision: u64, env_steps: u64) {
        let limits = v1::Limits { revision, env_steps: Some(env_steps), ..Default::default() };
        self.runtime.block_on(ControlClient::new(self.connect(TOKEN)).set_limits(limits)).unwrap();
    }
}

impl Drop for TestWorkers {
    fn drop(&mut self) {
        for child in self.children.values_mut() {
            child.kill().ok();
            child.wait().ok();
        }
    }
}
