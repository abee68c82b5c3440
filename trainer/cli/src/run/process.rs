//! Runs a child process so that neither it nor its descendants outlive `rljob`.

use std::{io, process::ExitStatus};

use rustix::{
    io::Errno,
    process::{self, Pid, Signal, WaitOptions},
};
use tokio::process::{Child, Command};

/// A process that leads a new process group. A terminal's Ctrl-C then reaches only `rljob`, which stops workers in
/// order.
pub struct Process {
    child: Child,
    leader: Pid,
}

impl Process {
    pub fn start(mut command: Command) -> io::Result<Self> {
        #[cfg(target_os = "linux")]
        bind_lifetime(&mut command)?;
        let child = command.process_group(0).kill_on_drop(true).spawn()?;
        let leader = child.id().and_then(|id| Pid::from_raw(id as i32)).expect("a running child has an id");
        Ok(Self { child, leader })
    }

    /// Returns the id to send signals to. It is valid until [`Self::wait`] returns.
    pub fn leader(&self) -> Pid {
        self.leader
    }

    /// Waits for the process, and then kills whatever it left in its group.
    pub async fn wait(mut self) -> io::Result<ExitStatus> {
        let status = self.child.wait().await;
        let group = self.leader;
        if process::kill_process_group(group, Signal::KILL).is_ok() {
            let reap = move || while let Ok(_) | Err(Errno::INTR) = process::waitpgid(group, WaitOptions::empty()) {};
            tokio::task::spawn_blocking(reap).await?;
        }
        status
    }
}

/// Makes the kernel kill the child when `rljob` dies for any reason, and makes `rljob` the subreaper of the child's
/// orphans.
#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
fn bind_lifetime(command: &mut Command) -> io::Result<()> {
    let parent = process::getpid();
    process::set_child_subreaper(Some(parent))?;
    let die_with_parent = move || {
        process::set_parent_process_death_signal(Some(Signal::KILL))?;
        // The parent may have died before the line above.
        if process::getppid() == Some(parent) { Ok(()) } else { Err(Errno::SRCH.into()) }
    };
    // SAFETY: the closure makes two system calls, and neither allocates nor takes a lock.
    unsafe { command.pre_exec(die_with_parent) };
    Ok(())
}
