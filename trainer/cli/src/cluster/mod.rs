//! The commands for jobs on a cluster. They work through kubectl, and so have its contexts and ways to log in.

mod courier;
mod fetch;
mod job;
mod kubectl;
mod logs;
mod status;
mod submit;
mod suspend;
mod watch;

use std::process::ExitCode;

use anyhow::Result;

pub use self::kubectl::Flags;
use self::kubectl::Kubectl;

/// A command's own arguments, and kubectl's.
#[derive(clap::Args)]
pub struct Remote<T: clap::Args> {
    #[command(flatten)]
    own: T,
    #[command(flatten)]
    flags: Flags,
}

#[derive(clap::Subcommand)]
pub enum Command {
    /// Check a manifest and apply it to a cluster
    Submit(Remote<submit::Submit>),
    /// Show how a cluster's job is doing, and what limits it
    Status(Remote<status::Status>),
    /// Print the logs of a job's pods, merged by time
    Logs(Remote<logs::Logs>),
    /// Have a job write a checkpoint and free its pods
    Suspend(Remote<suspend::Switch>),
    /// Let a suspended job go on
    Resume(Remote<suspend::Switch>),
    /// Bring a job's run folder to this machine, even after its pods have gone
    Fetch(Remote<fetch::Fetch>),
}

impl Command {
    /// `earlier` came before the command's name.
    pub fn run(self, earlier: Flags) -> Result<ExitCode> {
        let kubectl = |later| Kubectl::new(earlier, later);
        match self {
            Self::Submit(Remote { own, flags }) => own.run(&kubectl(flags)),
            Self::Status(Remote { own, flags }) => own.run(&kubectl(flags)),
            Self::Logs(Remote { own, flags }) => own.run(&kubectl(flags)),
            Self::Suspend(Remote { own, flags }) => own.set(&kubectl(flags), true),
            Self::Resume(Remote { own, flags }) => own.set(&kubectl(flags), false),
            Self::Fetch(Remote { own, flags }) => own.run(&kubectl(flags)),
        }
    }
}
