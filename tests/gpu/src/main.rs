//! The parts of `check.py` that need the trainer's libraries. Each prints one line of JSON.

mod all_reduce;
mod convolutions;
mod jobs;
mod parity;
mod throughput;
mod uploads;
mod world_model;

use std::path::PathBuf;

use anyhow::Result;
use clap::{Parser, Subcommand};
use rljob_config::worker::Budget;
use rljob_torch::device::{StreamPurpose, set_thread_stream};
use serde_json::json;
use tch::Device;

#[derive(Parser)]
struct Arguments {
    /// Use the CPU in place of cuda:0.
    #[arg(long)]
    cpu: bool,
    #[command(subcommand)]
    check: Check,
}

#[derive(Subcommand)]
enum Check {
    /// Measure the largest differences in updates and actions between a GPU and a CPU.
    Parity { encoder_file: String },
    /// Count the large uploads that arrive corrupted while square matrices of this size are multiplied.
    Uploads { side: i64 },
    /// Measure the error in the gradients of the convolutional encoders.
    Convolutions { precision: String },
    /// Run one of two ranks that rendezvous through a folder.
    AllReduce { rank: usize, folder: PathBuf },
    /// Measure the steps per second of updates alone.
    Throughput { workload: String, precision: String, batch: u32, seconds: f64 },
    /// Time an update of dreamer or director on images, and the copy of its state that healing takes after each.
    WorldModel { algorithm: String, size: String, precision: String, batch: u32, seconds: f64 },
}

fn main() -> Result<()> {
    let Arguments { cpu, check } = Arguments::parse();
    let device = if cpu { Device::Cpu } else { Device::Cuda(0) };
    let precision = match &check {
        Check::Throughput { precision, .. }
        | Check::WorldModel { precision, .. }
        | Check::Convolutions { precision } => precision,
        _ => "f32",
    };
    if !cpu {
        let training = jobs::settings(json!({"training": {"precision": precision}}))?.training;
        rljob_torch::claim_gpus(1, &[Budget { index: 0, fraction: 0.45 }], &training)?;
    }
    set_thread_stream(device, StreamPurpose::Training)?;
    tch::set_num_threads(1);
    let result = match &check {
        Check::Parity { encoder_file } => parity::measure(device, encoder_file),
        Check::Uploads { side } => uploads::measure(device, *side),
        Check::Convolutions { .. } => convolutions::measure(device, precision),
        Check::AllReduce { rank, folder } => all_reduce::measure(device, *rank, folder),
        Check::Throughput { workload, batch, seconds, .. } => {
            throughput::measure(device, workload, precision, *batch, *seconds)
        }
        Check::WorldModel { algorithm, size, batch, seconds, .. } => {
            let training = json!({"batchSize": batch, "precision": precision});
            let settings = jobs::settings(json!({"algorithm": {algorithm: {"size": size}}, "training": training}))?;
            world_model::measure(device, &settings, *seconds)
        }
    };
    println!("{}", result?);
    rljob_torch::exit(0)
}
