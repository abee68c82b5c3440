//! The processes of a learner's further ranks, which die with it.

use std::{
    fs::File,
    io::{self, Read, Seek},
    os::{
        fd::{AsFd, AsRawFd, OwnedFd},
        unix::net::UnixStream,
    },
    time::Duration,
};

use futures::{StreamExt, future::BoxFuture, stream::FuturesUnordered};
use rljob_config::{outcome::Outcome, worker::OUTCOME_VAR};
use rustix::{
    fs::{MemfdFlags, memfd_create},
    process::{Signal, getppid, set_parent_process_death_signal},
};
use tokio::{
    process::{Child, Command},
    time::timeout,
};

use crate::{
    LearnerError,
    shared_memory::{Reader, Writer},
};

/// How long a rank has to exit once its collective has ended.
const EXIT_TIME: Duration = Duration::from_secs(2);

/// How a child finds its parent. The socket between them is its standard input.
#[derive(Clone, Copy, Debug)]
pub struct Link {
    /// Among the learner's ranks, from 1.
    pub place: usize,
    pub parent: u32,
    /// The inherited descriptor of the shared memory.
    pub memory: i32,
}

impl Link {
    pub(crate) fn attach(&self) -> Result<Reader, LearnerError> {
        let attach = || {
            set_parent_process_death_signal(Some(Signal::KILL))?;
            if getppid().is_none_or(|parent| parent.as_raw_pid().cast_unsigned() != self.parent) {
                return Err(io::Error::other("it has already exited"));
            }
            let signal = io::stdin().as_fd().try_clone_to_owned()?.into();
            Reader::new(File::open(inherited(self.memory))?, signal)
        };
        attach().map_err(|error| LearnerError::system("attach to the learner's first process", error))
    }
}

fn inherited(descriptor: i32) -> String {
    format!("/proc/self/fd/{descriptor}")
}

/// Each resolves to a child's outcome when it exits.
pub struct Children(FuturesUnordered<BoxFuture<'static, Outcome>>);

/// Call it from the main thread: a child is killed when the thread that started it ends.
pub fn spawn(count: usize, command: impl Fn(&Link) -> Command) -> Result<(Vec<Writer>, Children), LearnerError> {
    let start = |place| {
        let inheritable = |name| memfd_create(name, MemfdFlags::empty()).map(File::from);
        let (memory, outcome) = (inheritable("rljob-batch")?, inheritable("rljob-outcome")?);
        let (signal, far) = UnixStream::pair()?;
        let mut command = command(&Link { place, parent: std::process::id(), memory: memory.as_raw_fd() });
        let child = command.stdin(OwnedFd::from(far)).env(OUTCOME_VAR, inherited(outcome.as_raw_fd())).spawn()?;
        io::Result::Ok((Writer::new(memory, signal), Box::pin(watch(place, child, outcome)) as BoxFuture<'_, _>))
    };
    let started = (1..=count).map(start).collect::<Result<_, _>>();
    let (writers, watched): (_, Vec<_>) = started.map_err(|error| LearnerError::system("start a rank", error))?;
    Ok((writers, Children(watched.into_iter().collect())))
}

async fn watch(place: usize, mut child: Child, mut outcome: File) -> Outcome {
    let status = child.wait().await.map_or_else(|error| error.to_string(), |status| status.to_string());
    let mut text = String::new();
    let written = outcome.rewind().and_then(|()| outcome.read_to_string(&mut text)).ok();
    written.and_then(|_| Outcome::from_json(&text)).unwrap_or_else(|| {
        Outcome::failure("RankCrashed", format!("the process of this learner's rank {place} ended with {status}"), true)
    })
}

impl Children {
    /// Resolves only if a child fails.
    pub async fn failure(&mut self) -> LearnerError {
        while let Some(outcome) = self.0.next().await {
            if !outcome.success && outcome.reason != Outcome::SUSPENDED {
                return LearnerError::Child(Box::new(outcome));
            }
        }
        std::future::pending().await
    }

    pub async fn wait(self) {
        timeout(EXIT_TIME, self.0.count()).await.ok();
    }
}
