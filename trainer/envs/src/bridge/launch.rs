//! Starts an interpreter on the embedded worker, and ties its life to ours.

use std::{
    env,
    fs::File,
    io::{self, PipeReader, PipeWriter},
    os::{
        fd::{AsRawFd, RawFd},
        unix::{fs::FileExt, net::UnixStream, process::CommandExt},
    },
    process::{Child, Command},
};

use rustix::fs::{MemfdFlags, memfd_create};

use super::{EnvConfig, protocol};

/// Workers are the parallelism, and libraries would each size a thread pool to the whole host.
const THREAD_LIMITS: [&str; 5] =
    ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMEXPR_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"];

pub struct Launched {
    pub python: String,
    pub child: Child,
    pub signals: UnixStream,
    pub memory: File,
    /// The worker and all that it has started are killed when this closes.
    pub lifeline: PipeWriter,
    /// What the environments print.
    pub output: PipeReader,
}

pub fn launch(recipe: &EnvConfig, seeds: &[u32]) -> io::Result<Launched> {
    match &recipe.python {
        Some(python) => launch_with(python, recipe, seeds),
        None => launch_with("python3", recipe, seeds).or_else(|error| match error.kind() {
            io::ErrorKind::NotFound => launch_with("python", recipe, seeds),
            _ => Err(error),
        }),
    }
}

fn launch_with(python: &str, recipe: &EnvConfig, seeds: &[u32]) -> io::Result<Launched> {
    let (signals, their_signals) = UnixStream::pair()?;
    let (their_lifeline, lifeline) = io::pipe()?;
    let (output, their_output) = io::pipe()?;
    let memory = File::from(memfd_create("rljob-environments", MemfdFlags::CLOEXEC)?);
    let descriptors = [their_signals.as_raw_fd(), memory.as_raw_fd(), their_lifeline.as_raw_fd()];

    // A file, unlike a pipe, cannot block us when the interpreter does not read it.
    let input = File::from(memfd_create("rljob-request", MemfdFlags::CLOEXEC)?);
    input.write_all_at([protocol::BOOT, &protocol::request(recipe, seeds, descriptors)].concat().as_bytes(), 0)?;
    let boot = format!("exec(sys.stdin.buffer.read({}))", protocol::BOOT.len());
    let mut command = Command::new(python);
    command.arg("-c").arg(format!("import sys; assert sys.version_info >= (3, 10), sys.version; {boot}"));
    command.arg("rljob-environments").stdin(input).stdout(their_output);

    // The BLAS libraries prefer their own variables to OpenMP's, so ours would override the user's.
    let threads = env::var_os(THREAD_LIMITS[0]).unwrap_or_else(|| "1".into());
    for name in THREAD_LIMITS.into_iter().filter(|name| env::var_os(name).is_none()) {
        command.env(name, if name.starts_with("OPENCV") { "1".as_ref() } else { threads.as_os_str() });
    }
    // Otherwise the order of a set of strings, and with it a seeded episode, differs from run to run.
    if env::var_os("PYTHONHASHSEED").is_none() {
        command.env("PYTHONHASHSEED", "0");
    }
    // Signals for the actor's group, such as a terminal's Ctrl-C, must not reach the process that clears up afterwards.
    bind(command.process_group(0), descriptors);
    Ok(Launched { python: python.into(), child: command.spawn()?, signals, memory, lifeline, output })
}

/// Lets the child inherit `descriptors`, and be killed when the last one's other end closes. `rljob/worker/reaper.py`
/// takes that signal over before any of the user's code runs.
///
/// The parent-death signal would not do: it comes when the spawning thread ends, and reaches no interpreter that a
/// launcher script starts.
#[expect(unsafe_code, reason = "set-up between fork and exec")]
fn bind(command: &mut Command, descriptors: [RawFd; 3]) {
    const F_SETSIG: libc::c_int = 10;
    let [signals, memory, lifeline] = descriptors;
    let prepare = move || {
        let settings = [
            (signals, libc::F_SETFD, 0),
            (memory, libc::F_SETFD, 0),
            (lifeline, libc::F_SETFD, 0),
            (lifeline, libc::F_SETOWN, rustix::process::getpid().as_raw_nonzero().get()),
            (lifeline, F_SETSIG, libc::SIGKILL),
            (lifeline, libc::F_SETFL, libc::O_ASYNC),
        ];
        for (descriptor, setting, value) in settings {
            // SAFETY: each of these commands takes an integer, and the descriptors are open until the spawn returns.
            if unsafe { libc::fcntl(descriptor, setting, value) } == -1 {
                return Err(io::Error::last_os_error());
            }
        }
        Ok(())
    };
    // SAFETY: the closure only makes system calls; it neither allocates nor takes a lock.
    unsafe { command.pre_exec(prepare) };
}
