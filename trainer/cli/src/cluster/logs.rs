//! `rljob logs`.

use std::{
    collections::BTreeMap,
    io::{self, BufRead, BufReader, Write},
    process::{Child, ExitCode},
    sync::{Arc, Mutex, PoisonError},
    thread::{self, JoinHandle},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use rljob_crds::{
    pods::{CONTAINER, Role},
    status::Phase,
};

use super::{
    Kubectl,
    job::{self, Job, Worker},
};
use crate::text::{complain, inert};

/// Each pod that is read takes a kubectl of its own.
const AT_ONCE: usize = 8;
const LIST_PERIOD: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct Logs {
    /// The job
    #[arg(value_parser = job::parse_name)]
    name: String,
    /// Only the learners' or only the actors'
    #[arg(long, value_name = "learner|actor")]
    role: Option<Role>,
    /// Only those of the workers with this index
    #[arg(long)]
    index: Option<u32>,
    /// Go on printing, from new pods too, until the job ends
    #[arg(short, long)]
    follow: bool,
    /// Only so many of each pod's last lines
    #[arg(long, value_name = "LINES")]
    tail: Option<u32>,
    /// Only what is newer than this, as in 30s or 5m
    #[arg(long, value_name = "DURATION")]
    since: Option<String>,
    /// The most pods to read. Learners come first
    #[arg(long, value_name = "PODS", default_value_t = 20)]
    max_pods: usize,
}

/// The time of the last line that has been printed of each pod.
type Seen = Arc<Mutex<BTreeMap<String, Timestamp>>>;

impl Logs {
    pub fn run(self, kubectl: &Kubectl) -> Result<ExitCode> {
        let job = Job::get(kubectl, &self.name)?;
        let (workers, left_out) = self.workers(kubectl, &job)?;
        let none = "has no such pod that has started; `rljob fetch` brings the learners' logs from its storage";
        ensure!(self.follow || !workers.is_empty(), "{} {none}", self.name);
        if left_out > 0 {
            complain(format_args!("note: {left_out} more pods are left out; use --role, --index or --max-pods"));
        }

        let (tail, since) =
            (self.tail.map(|it| format!("--tail={it}")), self.since.as_ref().map(|it| format!("--since={it}")));
        let (limits, mut lines, mut failed): (Vec<_>, _, _) = (tail.into_iter().chain(since).collect(), Vec::new(), 0);
        for (worker, log) in workers.iter().zip(read_all(kubectl, &workers, &limits)) {
            match log {
                Ok(log) => {
                    lines.extend(log.lines().filter_map(stamped).map(|(time, line)| (time, worker, line.to_owned())))
                }
                Err(error) => {
                    failed += 1;
                    complain(format_args!("{}: {error:#}", worker.name));
                }
            }
        }
        lines.sort_by_key(|(time, ..)| *time);
        let mut seen = BTreeMap::new();
        for (time, worker, line) in lines {
            seen.insert(worker.name.clone(), time);
            if !print(&worker.title(), &line) {
                return Ok(ExitCode::SUCCESS);
            }
        }
        if !self.follow {
            return Ok(if failed < workers.len() { ExitCode::SUCCESS } else { ExitCode::FAILURE });
        }
        // A pod of which the limits showed nothing is followed from now.
        for worker in workers.iter().filter(|_| !limits.is_empty()) {
            seen.entry(worker.name.clone()).or_insert(Timestamp::now());
        }
        self.follow(kubectl, Arc::new(Mutex::new(seen)))
    }

    /// Those that have a log, and how many more there are.
    fn workers(&self, kubectl: &Kubectl, job: &Job) -> Result<(Vec<Worker>, usize)> {
        let mut workers = job.workers(kubectl, self.role)?;
        workers.retain(|worker| worker.phase() != "Pending" && self.index.is_none_or(|index| index == worker.index));
        let left_out = workers.split_off(self.max_pods.min(workers.len())).len();
        Ok((workers, left_out))
    }

    fn follow(&self, kubectl: &Kubectl, seen: Seen) -> Result<ExitCode> {
        let mut streams: BTreeMap<String, Stream> = BTreeMap::new();
        loop {
            let Some(job) = Job::find(kubectl, &self.name)? else { return Ok(ExitCode::SUCCESS) };
            let (workers, _) = self.workers(kubectl, &job)?;
            // A stream also ends when its connection is lost, so the last one starts after its pod has ended.
            for worker in &workers {
                if streams.get(&worker.name).is_none_or(|stream| !stream.is_last && stream.reader.is_finished()) {
                    streams.insert(worker.name.clone(), Stream::open(kubectl, worker, seen.clone())?);
                }
            }
            let is_over = job.status.phase.is_finished() || job.status.phase == Phase::Suspended;
            streams.retain(|pod, stream| !stream.reader.is_finished() || workers.iter().any(|it| it.name == *pod));
            if is_over && streams.values().all(|stream| stream.is_last && stream.reader.is_finished()) {
                return Ok(ExitCode::SUCCESS);
            }
            if is_closed() {
                return Ok(ExitCode::SUCCESS);
            }
            thread::sleep(LIST_PERIOD);
        }
    }
}

struct Stream {
    kubectl: Child,
    reader: JoinHandle<()>,
    /// Its pod had ended when it was opened.
    is_last: bool,
}

impl Stream {
    fn open(kubectl: &Kubectl, worker: &Worker, seen: Seen) -> Result<Self> {
        let (pod, title) = (worker.name.clone(), worker.title());
        let after = seen.lock().unwrap_or_else(PoisonError::into_inner).get(&pod).copied();
        let options: Vec<_> =
            after.map(|time| format!("--since-time={time}")).into_iter().chain(["--follow".into()]).collect();
        let mut kubectl = kubectl.spawn(&arguments(worker, &options))?;
        let log = BufReader::new(kubectl.stdout.take().context("standard output is piped")?);
        let reader = thread::spawn(move || {
            for line in log.split(b'\n').map_while(Result::ok) {
                let line = String::from_utf8_lossy(&line);
                let Some((time, line)) = stamped(&line).filter(|(time, _)| Some(*time) > after) else { continue };
                seen.lock().unwrap_or_else(PoisonError::into_inner).insert(pod.clone(), time);
                print(&title, line);
            }
        });
        Ok(Self { kubectl, reader, is_last: matches!(worker.phase(), "Succeeded" | "Failed") })
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.kubectl.kill().and_then(|()| self.kubectl.wait()).ok();
    }
}

fn arguments<'a>(worker: &'a Worker, options: &'a [String]) -> Vec<&'a str> {
    let fixed = ["logs", &worker.name, "--container", CONTAINER, "--timestamps"];
    fixed.into_iter().chain(options.iter().map(String::as_str)).collect()
}

/// Each line starts with its time.
pub fn read_all(kubectl: &Kubectl, workers: &[Worker], options: &[String]) -> Vec<Result<String>> {
    let read = |worker| Ok(String::from_utf8_lossy(&kubectl.run(&arguments(worker, options))?).into_owned());
    let some = |workers| {
        thread::scope(|scope| {
            let readers: Vec<_> = <[Worker]>::iter(workers).map(|worker| scope.spawn(move || read(worker))).collect();
            readers.into_iter().map(|reader| reader.join().expect("a reader does not panic")).collect::<Vec<_>>()
        })
    };
    workers.chunks(AT_ONCE).flat_map(some).collect()
}

pub fn stamped(line: &str) -> Option<(Timestamp, &str)> {
    let (time, rest) = line.split_once(' ')?;
    Some((time.parse().ok()?, rest))
}

/// Gives whether anyone still reads.
fn print(title: &str, line: &str) -> bool {
    writeln!(io::stdout(), "{title:<10} {}", inert(line)).is_ok()
}

/// Whether standard output is a pipe whose reader has gone, as `head` does.
fn is_closed() -> bool {
    use rustix::event::{PollFd, PollFlags, Timespec, poll};
    let stdout = io::stdout();
    let mut watched = [PollFd::new(&stdout, PollFlags::empty())];
    poll(&mut watched, Some(&Timespec::default())).is_ok_and(|ready| ready > 0)
}
