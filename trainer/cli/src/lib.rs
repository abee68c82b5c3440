//! The `rljob` command, which is also kubectl's plugin.

mod advice;
mod cluster;
mod conditions;
mod doctor;
mod init;
mod input;
mod layout;
mod plan;
mod policy;
mod progress_line;
mod report;
mod run;
mod signals;
mod summary;
mod text;
mod trainer;
mod validate;

use std::{path::PathBuf, process::ExitCode};

use anyhow::{Result, ensure};
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::input::JobArgs;

/// Train reinforcement-learning agents from an RLJob manifest
#[derive(Parser)]
#[command(name = "rljob", version, after_help = "To begin: rljob init CartPole-v1 -o job.yaml && rljob run job.yaml")]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    /// As with kubectl, these may come before the command too.
    #[command(flatten)]
    kubectl: cluster::Flags,
}

#[derive(Subcommand)]
enum Command {
    /// Write a commented manifest for an environment and an algorithm
    Init(init::Init),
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
    #[command(flatten)]
    Cluster(cluster::Command),
    /// Write report.html, which compares runs, into the first of their folders
    Report {
        /// Run folders
        #[arg(required = true, value_name = "DIR")]
        folders: Vec<PathBuf>,
    },
    /// Play a checkpoint, and print the mean and the spread of its returns
    Eval(policy::Eval),
    /// Write a checkpoint's policy for plain PyTorch and for ONNX
    Export(policy::Export),
    /// Print the completions for a shell
    Completions { shell: clap_complete::Shell },
    /// Print the JSON Schema of a manifest, for editors
    Schema,
}

/// Runs the command line. `name` is the program's name in help and usage messages.
pub fn main(name: &'static str) -> ExitCode {
    let matches = Arguments::command().bin_name(name).get_matches();
    let arguments = Arguments::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    dispatch(arguments).unwrap_or_else(|error| {
        text::print_error(format_args!("error: {error:#}"));
        ExitCode::FAILURE
    })
}

fn dispatch(Arguments { command, kubectl }: Arguments) -> Result<ExitCode> {
    let is_local = !matches!(command, Command::Cluster(_));
    ensure!(!is_local || kubectl.is_empty(), "this command uses no cluster; leave out kubectl's flags");
    match command {
        Command::Run { job, output } => return run::run(&job.load()?, &job.folders(), output.as_deref()),
        Command::Doctor { job } => return doctor::doctor(job.as_ref()),
        Command::Validate { files } => return Ok(validate::validate(&files)),
        Command::Cluster(command) => return command.run(kubectl),
        Command::Init(init) => init.run()?,
        Command::Plan { job, json } => plan::print(&job.load()?.job, json)?,
        Command::Report { folders } => report::write(&folders)?,
        Command::Eval(eval) => eval.run()?,
        Command::Export(export) => export.run()?,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "rljob", &mut script);
            text::write_stdout(&script)?;
        }
        Command::Schema => text::write_stdout(rljob_crds::crd::json_schema().as_bytes())?,
    }
    Ok(ExitCode::SUCCESS)
}
