//! `rljob-trainer`: one worker of an RLJob. A runner starts it with its configuration in the environment.

mod actor;
mod config;
mod environments;
mod exit;
mod files;
mod learner;

use std::io::IsTerminal;

use clap::{Parser, Subcommand};
use rljob_learner::Link;
use tracing_subscriber::EnvFilter;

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

    let outcome = config::Launch::from_environment().and_then(|launch| match role {
        Role::Learner => learner::run(launch, None),
        Role::Rank { place, parent, memory } => learner::run(launch, Some(Link { place, parent, memory })),
        Role::Actor => actor::run(launch),
    });
    exit::with(&outcome.unwrap_or_else(|error| exit::misconfigured(&error)))
}
