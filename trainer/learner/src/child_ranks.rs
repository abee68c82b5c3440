//! The child processes that run every rank of a learner except the first. They die with their parent.

use std::{
    fs::File,
    io::{self, Read, Seek},
    os::{
        fd::{AsFd, AsRawFd, OwnedFd},
        unix::net::UnixStream,
    },
    sync::Arc,
    time::Duration,
};

use futures::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use rljob_config::{outcome::Outcome, worker::OUTCOME_VAR};
use rustix::{
    fs::{MemfdFlags, memfd_create},
    process::{Pid, Signal, getppid, kill_process, set_parent_process_death_signal},
};
use tokio::{
    process::{Child, Command},
    sync::SetOnce,
    time::timeout,
};

use crate::{
    error::LearnerError,
    training::{SharedMemoryReader, SharedMemoryWriter},
};

/// How long a child has to exit after training has ended.
const EXIT_TIMEOUT: Duration = Duration::from_secs(2);

/// What a child needs in order to attach to its parent. The socket between them is the child's standard input.
#[derive(Clone, Copy, Debug)]
pub struct ParentLink {
    /// The child's index among the learner's ranks. The parent's index is 0.
    pub local_rank: usize,
    pub parent_pid: u32,
    /// The inherited file descriptor of the shared memory.
    pub memory_fd: i32,
}

impl ParentLink {
    /// Makes this process die with its parent, and opens the shared memory.
    pub(crate) fn attach(&self) -> Result<SharedMemoryReader, LearnerError> {
        let attach = || {
            set_parent_process_death_signal(Some(Signal::KILL))?;
            if getppid().is_none_or(|parent| parent.as_raw_pid().cast_unsigned() != self.parent_pid) {
                return Err(io::Error::other("it has already exited"));
            }
            let socket = io::stdin().as_fd().try_clone_to_owned()?.into();
            SharedMemoryReader::new(File::open(fd_path(self.memory_fd))?, socket)
        };
        attach().map_err(|error| LearnerError::system("attach to the learner's first process", error))
    }
}

fn fd_path(fd: i32) -> String {
    format!("/proc/self/fd/{fd}")
}

/// One future for each child, which resolves to the child's outcome when it exits.
pub struct ChildRanks {
    outcomes: FuturesUnordered<BoxFuture<'static, Outcome>>,
    /// When it is set, each child that still runs is sent SIGTERM.
    termination: Arc<SetOnce<()>>,
}

/// Starts `count` children, and returns the writers that send batches to them, in order of rank.
///
/// Call it from the main thread, because a child is killed when the thread that started it ends.
pub fn spawn(
    count: usize,
    command: impl Fn(&ParentLink) -> Command,
) -> Result<(Vec<SharedMemoryWriter>, ChildRanks), LearnerError> {
    let termination = Arc::new(SetOnce::new());
    let start = |local_rank| {
        let inheritable_file = |name| memfd_create(name, MemfdFlags::empty()).map(File::from);
        let memory = inheritable_file("rljob-batch")?;
        let outcome_file = inheritable_file("rljob-outcome")?;
        let (parent_socket, child_socket) = UnixStream::pair()?;
        let link = ParentLink { local_rank, parent_pid: std::process::id(), memory_fd: memory.as_raw_fd() };
        let mut command = command(&link);
        command.stdin(OwnedFd::from(child_socket)).env(OUTCOME_VAR, fd_path(outcome_file.as_raw_fd()));
        let outcome = await_outcome(local_rank, command.spawn()?, outcome_file, termination.clone()).boxed();
        io::Result::Ok((SharedMemoryWriter::new(memory, parent_socket), outcome))
    };
    let mut writers = Vec::new();
    let outcomes = FuturesUnordered::new();
    for local_rank in 1..=count {
        let (writer, outcome) = start(local_rank).map_err(|error| LearnerError::system("start a rank", error))?;
        writers.push(writer);
        outcomes.push(outcome);
    }
    Ok((writers, ChildRanks { outcomes, termination }))
}

/// Waits for `child` to exit, and returns the outcome that it wrote. A child that wrote none has crashed.
async fn await_outcome(
    local_rank: usize,
    mut child: Child,
    mut outcome_file: File,
    termination: Arc<SetOnce<()>>,
) -> Outcome {
    tokio::select! {
        _ = child.wait() => {}
        _ = termination.wait() => {
            let pid = child.id().and_then(|id| Pid::from_raw(id.cast_signed()));
            pid.into_iter().for_each(|pid| _ = kill_process(pid, Signal::TERM));
        }
    }
    let status = child.wait().await.map_or_else(|error| error.to_string(), |status| status.to_string());
    let mut text = String::new();
    let read = outcome_file.rewind().and_then(|()| outcome_file.read_to_string(&mut text));
    read.ok().and_then(|_| Outcome::from_json(&text)).unwrap_or_else(|| {
        let message = format!("the process of this learner's rank {local_rank} ended with {status}");
        Outcome::failure("RankCrashed", message, true)
    })
}

impl ChildRanks {
    /// Resolves only if a child fails.
    pub async fn failure(&mut self) -> LearnerError {
        while let Some(outcome) = self.outcomes.next().await {
            if !outcome.success && outcome.reason != Outcome::SUSPENDED {
                return LearnerError::Child(Box::new(outcome));
            }
        }
        std::future::pending().await
    }

    /// Waits for all children to exit, for at most [`EXIT_TIMEOUT`].
    pub async fn wait(self) {
        timeout(EXIT_TIMEOUT, self.outcomes.count()).await.ok();
    }

    /// Asks all children to shut down, and waits until they have.
    pub async fn terminate(&mut self) {
        self.termination.set(()).ok();
        self.outcomes.by_ref().count().await;
    }
}
