//! The processes of a local run, as `/proc` shows them.

use std::fs;

use rljob_crds::worker::{CONFIG_VAR, WorkerConfig};
use rustix::process::{Pid, Signal, kill_process};

#[derive(Clone, Debug, PartialEq)]
pub struct Process {
    pub id: u32,
    /// Tells it from a later process with the same id.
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
    pub(super) fn find(id: u32) -> Option<Self> {
        stat(id).map(|stat| Self { id, start_time: stat.start_time })
    }

    pub fn is_alive(&self) -> bool {
        stat(self.id).is_some_and(|stat| stat.start_time == self.start_time && !stat.is_zombie)
    }

    pub fn children(&self) -> Vec<Self> {
        let entries = fs::read_dir("/proc").expect("/proc can be listed").flatten();
        let ids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        ids.filter(|&id| stat(id).is_some_and(|stat| stat.parent == self.id)).filter_map(Self::find).collect()
    }

    pub fn descendants(&self) -> Vec<Self> {
        self.children().into_iter().flat_map(|child| child.descendants().into_iter().chain([child])).collect()
    }

    /// Its first argument.
    pub fn role(&self) -> Option<String> {
        self.strings("cmdline").into_iter().nth(1)
    }

    pub fn config(&self) -> Option<WorkerConfig> {
        serde_json::from_str(&self.variable(CONFIG_VAR)?).ok()
    }

    pub fn variable(&self, name: &str) -> Option<String> {
        self.strings("environ").iter().find_map(|variable| Some(variable.strip_prefix(name)?.strip_prefix('=')?.into()))
    }

    #[track_caller]
    pub fn signal(&self, signal: Signal) {
        assert!(self.is_alive(), "process {} has ended", self.id);
        kill_process(Pid::from_raw(self.id as i32).expect("an id is positive"), signal).expect("it is our process");
    }

    fn strings(&self, file: &str) -> Vec<String> {
        let bytes = fs::read(format!("/proc/{}/{file}", self.id)).unwrap_or_default();
        String::from_utf8_lossy(&bytes).split('\0').map(String::from).collect()
    }
}
