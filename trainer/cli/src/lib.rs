//! The `rljob` command, which is also kubectl's plugin.

mod advice;
mod cluster;
mod conditions;
mod doctor;
mod events;
mod experiment;
mod init;
mod input;
mod layout;
mod plan;
mod policy;
mod progress_line;
mod report;
mod run;
mod scale;
mod signals;
mod summary;
mod sweep;
mod text;
mod track;
mod trainer;
mod validate;

use std::{path::PathBuf, process::ExitCode};

use anyhow::{Result, ensure};
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::{
    events::Event,
    input::{FileArgs, JobArgs},
};

/// The name under which kubectl runs the program.
pub const PLUGIN: &str = "kubectl rljob";

/// Train reinforcement-learning agents from an RLJob manifest
#[derive(Parser)]
#[command(name = "rljob", version, after_help = "To begin: rljob init CartPole-v1 -o job.yaml && rljob run job.yaml")]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    /// As with kubectl, these may come before the command too.
    #[command(flatten)]
    kubectl: cluster::Flags,
    /// Write events for the process with this id, in place of text
    #[arg(long, value_name = "PID", hide = true)]
    events_for: Option<i32>,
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
        #[command(flatten)]
        files: FileArgs,
    },
    /// Change the number of learners of a run on this machine
    Scale(scale::Scale),
    /// Run a job for each point of a grid or a random search. Running it again finishes what is missing
    Sweep(sweep::Sweep),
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
    /// Write report.html, which groups runs by their settings and compares the groups
    Report(report::Report),
    /// Send a run's tracker what it has missed
    Track {
        /// Run folders whose jobs have spec.tracking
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
    /// Print a file's job as JSON without validating it, for the Python API
    #[command(hide = true)]
    Print(JobArgs),
}

/// Runs the command line. `name` is the program's name in help and usage messages.
pub fn main(name: &'static str) -> ExitCode {
    let matches = Arguments::command().bin_name(name).get_matches();
    let arguments = Arguments::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    dispatch(arguments, name == PLUGIN).unwrap_or_else(|error| {
        if !events::emit(|| Event::Error(text::escape_control(&format!("{error:#}")))) {
            text::print_error(format_args!("error: {error:#}"));
        }
        ExitCode::FAILURE
    })
}

fn dispatch(Arguments { command, kubectl, events_for }: Arguments, is_plugin: bool) -> Result<ExitCode> {
    events_for.into_iter().try_for_each(events::enable)?;
    let is_local = !matches!(command, Command::Cluster(_) | Command::Sweep(_));
    ensure!(!is_local || kubectl.is_empty(), "this command uses no cluster; leave out kubectl's flags");
    match command {
        Command::Run { job, output, files } => return run::run(&job.load()?, &files.resolve(&job)?, output.as_deref()),
        Command::Sweep(sweep) => return sweep.run(is_plugin, kubectl),
        Command::Doctor { job } => return doctor::doctor(job.as_ref()),
        Command::Validate { files } => return Ok(validate::validate(&files)),
        Command::Cluster(command) => return command.run(kubectl),
        Command::Scale(scale) => scale.run()?,
        Command::Init(init) => init.run()?,
        Command::Plan { job, json } => plan::print(&job.load()?.job, json)?,
        Command::Report(report) => report.run()?,
        Command::Track { folders } => track::catch_up(&folders)?,
        Command::Print(job) => text::write_stdout(job.load_unchecked()?.0.to_string().as_bytes())?,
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
