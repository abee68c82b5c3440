//! Starts a Python interpreter on the embedded worker, and ensures that it does not outlive the actor.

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

use super::{config::EnvConfig, protocol};

/// The variables that limit thread pools. Workers provide the parallelism, and each library would otherwise size a pool
/// to the whole host.
const THREAD_LIMITS: [&str; 5] =
    ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMEXPR_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"];

pub struct Launched {
    pub python: String,
    pub child: Child,
    pub socket: UnixStream,
    pub memory: File,
    /// The worker and all its descendants are killed when this pipe closes.
    pub liveness_pipe: PipeWriter,
    /// The worker's standard output, which carries what the environments print.
    pub output: PipeReader,
}

pub fn launch(config: &EnvConfig, seeds: &[u32]) -> io::Result<Launched> {
    match &config.python {
        Some(python) => launch_with(python, config, seeds),
        None => launch_with("python3", config, seeds).or_else(|error| match error.kind() {
            io::ErrorKind::NotFound => launch_with("python", config, seeds),
            _ => Err(error),
        }),
    }
}

fn launch_with(python: &str, config: &EnvConfig, seeds: &[u32]) -> io::Result<Launched> {
    let (socket, child_socket) = UnixStream::pair()?;
    let (child_liveness_pipe, liveness_pipe) = io::pipe()?;
    let (output, child_output) = io::pipe()?;
    let memory = File::from(memfd_create("rljob-environments", MemfdFlags::CLOEXEC)?);
    let descriptors = [child_socket.as_raw_fd(), memory.as_raw_fd(), child_liveness_pipe.as_raw_fd()];

    // The request is a file because writing to a pipe would block if the interpreter did not read it.
    let input = File::from(memfd_create("rljob-request", MemfdFlags::CLOEXEC)?);
    input.write_all_at([protocol::BOOT, &protocol::request(config, seeds, descriptors)].concat().as_bytes(), 0)?;
    let boot = format!("exec(sys.stdin.buffer.read({}))", protocol::BOOT.len());
    let mut command = Command::new(python);
    command.arg("-c").arg(format!("import sys; assert sys.version_info >= (3, 10), sys.version; {boot}"));
    command.arg("rljob-environments").stdin(input).stdout(child_output);

    // The BLAS libraries prefer their variables to OpenMP's, so they default to the user's `OMP_NUM_THREADS`.
    let threads = env::var_os(THREAD_LIMITS[0]).unwrap_or_else(|| "1".into());
    for name in THREAD_LIMITS.into_iter().filter(|name| env::var_os(name).is_none()) {
        command.env(name, if name.starts_with("OPENCV") { "1".as_ref() } else { threads.as_os_str() });
    }
    // Otherwise the order of a set of strings, and with it a seeded episode, differs from run to run.
    if env::var_os("PYTHONHASHSEED").is_none() {
        command.env("PYTHONHASHSEED", "0");
    }
    // Signals for the actor's process group, such as a terminal's Ctrl-C, must not reach the worker's reaper.
    inherit_descriptors(command.process_group(0), descriptors);
    Ok(Launched { python: python.into(), child: command.spawn()?, socket, memory, liveness_pipe, output })
}

/// Lets the child inherit `descriptors`, and has it killed when the other end of the liveness pipe closes.
/// `rljob/worker/reaper.py` takes over that signal before any of the user's code runs.
///
/// The parent-death signal is no substitute: it is sent when the spawning thread ends, and it does not reach an
/// interpreter that a launcher script starts.
#[expect(unsafe_code, reason = "set-up between fork and exec")]
fn inherit_descriptors(command: &mut Command, descriptors: [RawFd; 3]) {
    const F_SETSIG: libc::c_int = 10;
    let [socket, memory, liveness_pipe] = descriptors;
    let prepare = move || {
        let settings = [
            (socket, libc::F_SETFD, 0),
            (memory, libc::F_SETFD, 0),
            (liveness_pipe, libc::F_SETFD, 0),
            (liveness_pipe, libc::F_SETOWN, rustix::process::getpid().as_raw_nonzero().get()),
            (liveness_pipe, F_SETSIG, libc::SIGKILL),
            (liveness_pipe, libc::F_SETFL, libc::O_ASYNC),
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
