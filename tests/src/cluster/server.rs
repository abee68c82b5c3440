//! The process that holds a cluster up: `tests/cluster/cluster.sh serve`.

use std::{
    ffi::OsStr,
    io::{BufRead, BufReader},
    net::TcpListener,
    os::unix::process::CommandExt,
    path::PathBuf,
    process::{Child, Command, Stdio},
    thread,
};

use crate::programs::{repository, succeed};

#[derive(Clone, Copy, PartialEq)]
pub enum Tier {
    ControlPlane,
    Nodes,
}

impl Tier {
    /// Why this tier cannot run on this machine.
    pub fn obstacle(self) -> Option<String> {
        let output = self.script("check").output().expect("cluster.sh runs");
        (!output.status.success()).then(|| String::from_utf8_lossy(&output.stdout).trim().to_owned())
    }

    fn script(self, verb: &str) -> Command {
        let mut command = Command::new(repository().join("tests/cluster/cluster.sh"));
        command.arg(verb).arg(if self == Self::Nodes { "nodes" } else { "control-plane" });
        command
    }
}

/// The script tears the cluster down when its standard input closes, which even `kill -9` of the tests does.
pub struct Keeper {
    script: Child,
    pub folder: PathBuf,
    /// A process in the cluster's network namespace, where it has its own.
    network: Option<String>,
}

impl Keeper {
    pub fn start(tier: Tier) -> Self {
        // Another process can take the port between its choice here and the API server's start.
        let mut complaints = String::new();
        for _ in 0..2 {
            match Self::try_start(tier) {
                Ok(keeper) => return keeper,
                Err(complaint) => complaints += &complaint,
            }
        }
        panic!("the test cluster did not start:\n{complaints}");
    }

    fn try_start(tier: Tier) -> Result<Self, String> {
        let folder = tempfile::Builder::new().prefix("rljob-cluster-").tempdir().expect("a temporary folder").keep();
        let free = TcpListener::bind("127.0.0.1:0").and_then(|socket| socket.local_addr()).expect("a free port");
        let mut command = tier.script("serve");
        command.arg(&folder).arg(free.port().to_string());
        // In a group of its own, the script outlives a signal to the tests' group for long enough to clean up.
        command.process_group(0).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut script = command.spawn().expect("cluster.sh runs");
        let mut line = String::new();
        BufReader::new(script.stdout.take().expect("its output is piped")).read_line(&mut line).expect("text");
        match line.trim().strip_prefix("ready ") {
            Some(pid) => Ok(Self { script, folder, network: (tier == Tier::Nodes).then(|| pid.to_owned()) }),
            None => Err(line + &String::from_utf8_lossy(&script.wait_with_output().expect("it ends").stderr)),
        }
    }

    pub fn command(&self, program: &OsStr) -> Command {
        let mut command = match &self.network {
            Some(pid) => {
                let mut enter = Command::new("nsenter");
                enter.args(["--net", "--target", pid]).arg(program);
                enter
            }
            None => Command::new(program),
        };
        command.env("NO_PROXY", "*").env("no_proxy", "*").env_remove("HTTPS_PROXY").env_remove("https_proxy");
        command
    }

    pub fn load_images(&self, archives: &[PathBuf]) {
        let nodes = (1..).map(|n| self.folder.join(format!("node{n}/containerd.sock")));
        thread::scope(|scope| {
            for socket in nodes.take_while(|socket| socket.exists()) {
                scope.spawn(move || {
                    for archive in archives {
                        let mut import = Command::new("ctr");
                        succeed(import.arg("-a").arg(&socket).args(["-n", "k8s.io", "images", "import"]).arg(archive));
                    }
                });
            }
        });
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        // Waiting closes the script's standard input first.
        let _ = self.script.wait();
    }
}
