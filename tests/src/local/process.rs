//! The processes of a local run, as `/proc` shows them.

use std::{collections::BTreeSet, fs};

use rljob_config::worker::{CONFIG_VAR, WorkerConfig};
use rustix::process::{Pid, Signal, kill_process};

#[derive(Clone, Debug, PartialEq)]
pub struct Process {
    pub id: u32,
    /// Distinguishes this process from a later one with the same id.
    start_time: u64,
}

struct Stat {
    is_zombie: bool,
    parent: u32,
    start_time: u64,
}

fn stat(id: u32) -> Option<Stat> {
    let text = fs::read_to_string(format!("/proc/{id}/stat")).ok()?;
    let fields: Vec<&str> = text.rsplit_once(") ")?.1.split(' ').collect();
    Some(Stat { is_zombie: fields[0] == "Z", parent: fields[1].parse().ok()?, start_time: fields[19].parse().ok()? })
}

impl Process {
    pub fn find(id: u32) -> Option<Self> {
        stat(id).map(|stat| Self { id, start_time: stat.start_time })
    }

    pub fn is_alive(&self) -> bool {
        stat(self.id).is_some_and(|stat| stat.start_time == self.start_time && !stat.is_zombie)
    }

    /// Returns true if every thread is stopped.
    pub fn is_stopped(&self) -> bool {
        let mut threads = fs::read_dir(format!("/proc/{}/task", self.id)).into_iter().flatten().flatten();
        threads.all(|thread| fs::read_to_string(thread.path().join("stat")).map_or(true, |stat| stat.contains(") T ")))
    }

    /// Returns the names of the threads in alphabetical order.
    pub fn thread_names(&self) -> Vec<String> {
        let threads = fs::read_dir(format!("/proc/{}/task", self.id)).into_iter().flatten().flatten();
        let names = threads.filter_map(|thread| fs::read_to_string(thread.path().join("comm")).ok());
        let mut names: Vec<String> = names.map(|name| name.trim_end().into()).collect();
        names.sort();
        names
    }

    pub fn children(&self) -> Vec<Self> {
        let entries = fs::read_dir("/proc").expect("/proc can be listed").flatten();
        let ids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        ids.filter(|&id| stat(id).is_some_and(|stat| stat.parent == self.id)).filter_map(Self::find).collect()
    }

    pub fn descendants(&self) -> Vec<Self> {
        self.children().into_iter().flat_map(|child| child.descendants().into_iter().chain([child])).collect()
    }

    /// Returns the first command-line argument, which is a worker's role.
    pub fn role(&self) -> Option<String> {
        // A worker that runs in Python has the interpreter's arguments before the trainer's.
        let arguments = self.strings("cmdline");
        let trainer = arguments.iter().position(|argument| argument.ends_with("rljob-trainer")).unwrap_or(0);
        arguments.into_iter().nth(trainer + 1)
    }

    pub fn config(&self) -> Option<WorkerConfig> {
        serde_json::from_str(&self.variable(CONFIG_VAR)?).ok()
    }

    pub fn variable(&self, name: &str) -> Option<String> {
        self.strings("environ").iter().find_map(|variable| Some(variable.strip_prefix(name)?.strip_prefix('=')?.into()))
    }

    #[track_caller]
    pub fn signal(&self, signal: Signal) {
        assert!(self.try_signal(signal), "process {} has ended", self.id);
    }

    pub fn try_signal(&self, signal: Signal) -> bool {
        self.is_alive() && kill_process(Pid::from_raw(self.id as i32).expect("an id is positive"), signal).is_ok()
    }

    /// Returns a number from the `status` file, such as `VmRSS` in KiB or `Threads`.
    pub fn status_value(&self, name: &str) -> u64 {
        self.status_text(name).parse().expect("it is a number")
    }

    /// Returns the first word of a field of `/proc/PID/status`.
    pub fn status_text(&self, name: &str) -> String {
        let status = self.strings("status").concat();
        let line =
            status.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':')).expect("the process is alive");
        line.split_whitespace().next().unwrap_or_default().into()
    }

    /// Returns the targets of the open file descriptors.
    pub fn files(&self) -> Vec<String> {
        let entries = fs::read_dir(format!("/proc/{}/fd", self.id)).into_iter().flatten().flatten();
        entries.filter_map(|entry| Some(fs::read_link(entry.path()).ok()?.display().to_string())).collect()
    }

    /// Returns the local ports of the process's TCP sockets.
    pub fn ports(&self) -> BTreeSet<u16> {
        self.ports_in_state("")
    }

    pub fn listening_ports(&self) -> BTreeSet<u16> {
        self.ports_in_state("0A")
    }

    /// `state` is a prefix of a state's code in `/proc/net/tcp`.
    fn ports_in_state(&self, state: &str) -> BTreeSet<u16> {
        let files = self.files();
        let table = self.strings("net/tcp").concat();
        let port_if_owned = |line: &str| {
            let fields: Vec<_> = line.split_whitespace().collect();
            let port = u16::from_str_radix(fields.get(1)?.split_once(':')?.1, 16).ok()?;
            (files.contains(&format!("socket:[{}]", fields.get(9)?)) && fields[3].starts_with(state)).then_some(port)
        };
        table.lines().filter_map(port_if_owned).collect()
    }

    fn strings(&self, file: &str) -> Vec<String> {
        let bytes = fs::read(format!("/proc/{}/{file}", self.id)).unwrap_or_default();
        String::from_utf8_lossy(&bytes).split('\0').map(String::from).collect()
    }
}
