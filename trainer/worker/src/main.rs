//! `rljob-trainer`: one worker of an RLJob. A runner starts it with its configuration in the environment.

mod actor;
mod config;
mod environments;
mod exit;
mod files;
mod inspect;
mod learner;
mod metrics;

use clap::{Parser, Subcommand};
use rljob_crds::worker::LOG_FORMAT_VAR;
use rljob_learner::Link;
use rljob_telemetry::logs;

use crate::config::Launch;

/// One worker of an RLJob. The operator and `rljob run` start it; it is not meant to be run by hand.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    #[command(subcommand)]
    role: Role,
    /// The format of the log.
    #[arg(long, env = LOG_FORMAT_VAR, value_enum, default_value_t)]
    log_format: logs::Format,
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
    let Arguments { role, log_format } = Arguments::parse();
    logs::start(log_format, "info", std::io::stderr);
    exit::report_panics();
    rljob_torch::reuse_memory();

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
