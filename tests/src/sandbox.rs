//! Network and mount namespaces for the programs that a test starts. The network has only loopback.

use std::{
    ffi::OsStr,
    fs,
    io::{BufRead, BufReader},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
};

use rustix::process::geteuid;

use crate::{
    local::Process,
    programs::{repository, run, search_path, skip, succeed},
};

pub struct Sandbox {
    /// The process that keeps the namespaces alive. It exits when its standard input closes.
    holder: Child,
}

/// A background program that is killed when this is dropped.
pub struct Daemon(pub Child);

impl Drop for Daemon {
    fn drop(&mut self) {
        self.0.kill().ok();
        self.0.wait().ok();
    }
}

impl Daemon {
    /// Starts `program` with its output in `log`. The program is also killed when the calling thread exits.
    pub fn start(mut setpriv: Command, program: &str, args: &[impl AsRef<OsStr>], log: &Path) -> Self {
        let log = fs::File::options().append(true).create(true).open(log).expect("a temporary file");
        setpriv.args(["--pdeathsig", "KILL", program]).args(args);
        setpriv.stdin(Stdio::null()).stdout(log.try_clone().expect("a second handle")).stderr(log);
        Self(setpriv.spawn().expect("setpriv runs"))
    }
}

impl Sandbox {
    /// Creates the namespaces. If that fails, or one of `programs` is missing, prints the reason and returns `None`.
    pub fn new(programs: &[&str]) -> Option<Self> {
        let mut unshare = Command::new("unshare");
        unshare.args(["--net", "--mount"]).args((!geteuid().is_root()).then_some("--map-root-user"));
        let script =
            r#"for program; do command -v "$program" >/dev/null || exit; done; ip link set lo up && echo && cat"#;
        unshare.args(["sh", "-c", script, "sh"]).args(programs).env("PATH", search_path());
        let mut holder = unshare.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().expect("unshare runs");
        let mut line = String::new();
        BufReader::new(holder.stdout.take().expect("its output is piped")).read_line(&mut line).expect("text");
        let sandbox = Self { holder };
        if line.is_empty() {
            skip(&format!("a test needs a network namespace, ip and {programs:?}; run scripts/cluster-tools.sh"));
        }
        (!line.is_empty()).then_some(sandbox)
    }

    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut enter = Command::new("nsenter");
        enter.args(["--net", "--mount", "--target", &self.holder.id().to_string()]);
        enter.args(if geteuid().is_root() { &[][..] } else { &["--user", "--preserve-credentials"] });
        enter.arg(format!("--wdns={}", repository().display())).arg(program);
        enter.env("PATH", search_path()).env("NO_PROXY", "*").env("no_proxy", "*");
        enter
    }

    /// Mounts a tmpfs of `bytes` at `folder` inside the sandbox. Returns the path that reaches it from outside.
    pub fn mount_disk(&self, folder: &Path, bytes: u64) -> PathBuf {
        succeed(self.command("mount").args(["-t", "tmpfs", "-o", &format!("size={bytes}"), "none"]).arg(folder));
        format!("/proc/{}/root{}", self.holder.id(), folder.display()).into()
    }

    /// Replaces the firewall's rules with ones that drop all packets to and from these processes' current ports.
    pub fn drop_packets(&self, processes: &[Process]) {
        let ports = processes.iter().flat_map(Process::ports);
        let rule = |port| format!("-A INPUT -p tcp --sport {port} -j DROP\n-A INPUT -p tcp --dport {port} -j DROP\n");
        self.filter(&ports.map(rule).collect::<String>());
    }

    /// Replaces the firewall's rules with one that refuses all traffic to this port.
    pub fn refuse(&self, port: u16) {
        self.filter(&format!("-A INPUT -p tcp --dport {port} -j REJECT --reject-with tcp-reset\n"));
    }

    fn filter(&self, rules: &str) {
        run(&mut self.command("iptables-restore"), &format!("*filter\n{rules}COMMIT\n")).expect("the rules are valid");
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        // Waiting closes the holder's standard input first.
        self.holder.wait().ok();
    }
}
