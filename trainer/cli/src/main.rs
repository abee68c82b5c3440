//! The `rljob` command.

mod doctor;
mod input;
mod plan;
mod run;
mod text;
mod trainer;
mod validate;

use std::{path::PathBuf, process::ExitCode};

use clap::Parser;

use crate::input::JobArgs;

/// Train reinforcement-learning agents from an RLJob manifest
#[derive(Parser)]
#[command(name = "rljob", version)]
enum Command {
    /// Train on this machine. Exits 0 only if the job completes
    Run {
        #[command(flatten)]
        job: JobArgs,
        /// The folder for results, checkpoints and logs. One that has a checkpoint is resumed
        /// [default: a new one under runs/]
        #[arg(short, long, value_name = "DIR")]
        output: Option<PathBuf>,
    },
    /// Check manifests by the API server's rules, without a cluster
    Validate {
        /// YAML or JSON manifests; - is standard input
        #[arg(required = true, value_name = "FILE")]
        files: Vec<PathBuf>,
    },
    /// Show each rank's device and share of the batch, without running anything
    Plan {
        #[command(flatten)]
        job: JobArgs,
        /// Print JSON, which also has every setting with its default filled in
        #[arg(long)]
        json: bool,
    },
    /// Report this machine's GPUs and libraries, and what a manifest would lack on it
    #[command(mut_arg("file", |file| file.required(false)))]
    Doctor {
        #[command(flatten)]
        job: Option<JobArgs>,
    },
}

fn main() -> ExitCode {
    let result = match Command::parse() {
        Command::Run { job, output } => {
            job.load().and_then(|loaded| run::run(&loaded, &job.folders(), output.as_deref()))
        }
        Command::Doctor { job } => doctor::doctor(job.as_ref()),
        Command::Validate { files } => Ok(validate::validate(&files)),
        Command::Plan { job, json } => job.load().and_then(|job| plan::print(&job, json)).map(|()| ExitCode::SUCCESS),
    };
    result.unwrap_or_else(|error| {
        text::complain(format_args!("error: {error:#}"));
        ExitCode::FAILURE
    })
}
