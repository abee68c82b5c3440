//! Runs a test cluster as a child process, `tests/cluster/cluster.sh serve`.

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
    /// Returns the reason why this tier cannot run on this machine, if there is one.
    pub fn why_unavailable(self) -> Option<String> {
        let output = self.script("check").output().expect("cluster.sh runs");
        (!output.status.success()).then(|| String::from_utf8_lossy(&output.stdout).trim().to_owned())
    }

    fn script(self, verb: &str) -> Command {
        let mut command = Command::new(repository().join("tests/cluster/cluster.sh"));
        command.arg(verb).arg(if self == Self::Nodes { "nodes" } else { "control-plane" });
        command
    }
}

/// A running cluster. The script tears it down when its standard input closes, which happens even if the tests are
/// killed with `kill -9`.
pub struct ClusterServer {
    script: Child,
    pub folder: PathBuf,
    /// The id of a process in the cluster's network namespace, if the cluster has one.
    network_pid: Option<String>,
}

impl ClusterServer {
    pub fn start(tier: Tier) -> Self {
        // Try twice: another process can take the chosen port before the API server binds it.
        let mut errors = String::new();
        for _ in 0..2 {
            match Self::try_start(tier) {
                Ok(server) => return server,
                Err(error) => errors += &error,
            }
        }
        panic!("the test cluster did not start:\n{errors}");
    }

    fn try_start(tier: Tier) -> Result<Self, String> {
        let folder = tempfile::Builder::new().prefix("rljob-cluster-").tempdir().expect("a temporary folder").keep();
        let free = TcpListener::bind("127.0.0.1:0").and_then(|socket| socket.local_addr()).expect("a free port");
        let mut command = tier.script("serve");
        command.arg(&folder).arg(free.port().to_string());
        // A separate process group lets the script clean up after a signal to the tests' group.
        command.process_group(0).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut script = command.spawn().expect("cluster.sh runs");
        let mut line = String::new();
        BufReader::new(script.stdout.take().expect("its output is piped")).read_line(&mut line).expect("text");
        match line.trim().strip_prefix("ready ") {
            Some(pid) => Ok(Self { script, folder, network_pid: (tier == Tier::Nodes).then(|| pid.to_owned()) }),
            None => Err(line + &String::from_utf8_lossy(&script.wait_with_output().expect("cluster.sh exits").stderr)),
        }
    }

    pub fn command(&self, program: &OsStr) -> Command {
        let mut command = match &self.network_pid {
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

impl Drop for ClusterServer {
    fn drop(&mut self) {
        // Waiting closes the script's standard input first.
        let _ = self.script.wait();
    }
}
