//! `rljob-trainer`: one worker of an RLJob. A runner starts it with its configuration in the environment.

mod actor;
mod config;
mod environments;
mod exit;
mod files;
mod inspect;
mod learner;

use std::io::IsTerminal;

use clap::{Parser, Subcommand};
use rljob_learner::Link;
use tracing_subscriber::EnvFilter;

use crate::config::Launch;

/// One worker of an RLJob. The operator and `rljob run` start it; it is not meant to be run by hand.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    #[command(subcommand)]
    role: Role,
}

#[derive(Subcommand)]
enum Role {
    /// Serve actors and train.
    Learner,
    /// Step environments.
    Actor,
    /// Print this machine's GPUs and libraries as JSON.
    Inspect {
        /// Also load libtorch's CUDA half, and ask NCCL for its version.
        #[arg(long)]
        libraries: bool,
    },
    /// Make an actor's environments and their model, for `rljob doctor`.
    #[command(hide = true)]
    Probe,
    /// A further rank, which a learner starts.
    #[command(hide = true)]
    Rank { place: usize, parent: u32, memory: i32 },
}

fn main() {
    let role = Arguments::parse().role;
    tracing_subscriber::fmt()
        .with_env_filter(EnvFilter::try_from_default_env().unwrap_or_else(|_| "info".into()))
        .with_writer(std::io::stderr)
        .with_ansi(std::io::stderr().is_terminal())
        .with_target(false)
        .init();
    exit::report_panics();

    let outcome = match role {
        Role::Learner => Launch::from_environment().and_then(|launch| learner::run(launch, None)),
        Role::Rank { place, parent, memory } => {
            Launch::from_environment().and_then(|launch| learner::run(launch, Some(Link { place, parent, memory })))
        }
        Role::Actor => Launch::from_environment().and_then(actor::run),
        Role::Probe => config::read().map(actor::probe),
        Role::Inspect { libraries } => return println!("{}", serde_json::json!(inspect::machine(libraries))),
    };
    tracing::info!(model_copies = rljob_agent::model_copies(), "exiting");
    exit::with(&outcome.unwrap_or_else(|error| exit::misconfigured(&error)))
}
