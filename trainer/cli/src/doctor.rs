//! `rljob doctor`: reports this machine's hardware and libraries, and whether a job can run on them.

use std::{
    path::{Path, PathBuf},
    process::{Command, ExitCode, Stdio},
};

use anyhow::{Context, Result};
use rljob_config::{
    Plan, Settings,
    local_gpus::LocalGpus,
    machine::Machine,
    outcome::Outcome,
    plan::Launch,
    worker::{CONFIG_VAR, FILES_VAR, OUTCOME_VAR},
};
use rljob_crds::RLJob;

use crate::{
    input::{self, JobArgs},
    text::print_line,
    trainer,
};

/// The default size of a container's `/dev/shm`, which is too small for NCCL between two GPUs of one host.
const SMALL_SHARED_MEMORY: u64 = 64 << 20;

pub fn doctor(job: Option<&JobArgs>) -> Result<ExitCode> {
    let job = job.map(|arguments| anyhow::Ok((arguments.load()?.job, arguments.folders()))).transpose()?;
    let trainer = trainer::find()?;
    let machine = trainer::inspect(&trainer, true)?;
    describe(&trainer, &machine).iter().for_each(|(label, value)| print_line(format_args!("{label:<15}{value}")));
    let Some((job, folders)) = job else { return Ok(ExitCode::SUCCESS) };

    let plan = Plan::new(&job.spec.resolve());
    let mut problems = hardware_problems(&job, &plan, &machine);
    let probed = probe(&trainer, &job, &plan.settings, &folders)?;
    if probed.success {
        print_line(format_args!("{:<15}{}", "environment", probed.message));
    } else {
        problems.push(probed.message);
    }
    print_line(format_args!(
        "\n{} {}",
        input::name(&job),
        if problems.is_empty() { "can run here." } else { "cannot run here:" }
    ));
    problems.iter().for_each(|problem| print_line(format_args!("- {problem}")));
    Ok(if problems.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn describe(trainer: &Path, machine: &Machine) -> Vec<(String, String)> {
    let value_or_cause =
        |result: &Result<String, String>| result.clone().unwrap_or_else(|cause| format!("none: {cause}"));
    let shared = machine.shared_memory_bytes.map(|bytes| format!("{} MiB free in /dev/shm", bytes >> 20));
    let mut lines: Vec<_> = [
        ("trainer", trainer.display().to_string()),
        ("libtorch", machine.libtorch.clone()),
        ("NCCL", machine.nccl.as_ref().map(value_or_cause).unwrap_or_default()),
        ("CPU cores", format!("{}, within the quota and affinity", machine.cores)),
        ("shared memory", shared.unwrap_or("none: there is no /dev/shm".into())),
        ("driver", value_or_cause(&machine.gpus.driver.clone().map(|version| format!("CUDA {version}")))),
    ]
    .map(|(label, value)| (label.to_owned(), value))
    .into();
    let visible = machine.gpus.visible.as_ref().map(|list| format!(" (CUDA_VISIBLE_DEVICES is {list:?})"));
    lines.push(("GPUs".into(), format!("{}{}", machine.gpus.devices.len(), visible.unwrap_or_default())));
    for (index, gpu) in (0..).zip(&machine.gpus.devices) {
        let unusable =
            unsupported_reason(machine, index).map(|cause| format!(", UNUSABLE: {cause}")).unwrap_or_default();
        lines.push((format!("  cuda:{index}"), format!("{gpu}, compute capability {}{unusable}", gpu.capability)));
    }
    lines
}

/// Returns why libtorch cannot use the GPU with this index, or `None` if it can.
fn unsupported_reason(machine: &Machine, index: u32) -> Option<String> {
    machine.cuda_support.as_ref()?.check(&machine.gpus, index).err()
}

fn hardware_problems(job: &RLJob, plan: &Plan, machine: &Machine) -> Vec<String> {
    let settings = &plan.settings;
    let gpus = LocalGpus::new(settings, job.spec.actors.max_replicas()).and_then(|gpus| {
        machine.gpus.require(gpus.gpus_needed())?;
        gpus.compute_gpus(settings).find_map(|index| unsupported_reason(machine, index)).map_or(Ok(()), Err)
    });
    let uses_gpus = settings.learners.gpus.is_some() || !settings.inference.gpus.is_empty();
    let libraries = machine.nccl.clone().and_then(Result::err).filter(|_| uses_gpus);
    let shared_memory_is_small = machine.shared_memory_bytes <= Some(SMALL_SHARED_MEMORY);
    let shared = (shared_memory_is_small && settings.learners.gpus.is_some() && plan.ranks.len() > 1)
        .then(|| "NCCL needs more than 64 MiB in /dev/shm; with Docker, add --shm-size=1g".into());
    [gpus.err(), libraries, shared].into_iter().flatten().collect()
}

/// Runs the trainer to create one environment and a model for it.
fn probe(trainer: &Path, job: &RLJob, settings: &Settings, folders: &[PathBuf]) -> Result<Outcome> {
    let mut minimal = settings.clone();
    minimal.actors.envs_per_actor = 1;
    minimal.actors.groups = 1;
    if let Some(evaluation) = &mut minimal.evaluation {
        evaluation.environments = 1;
    }
    let config = Plan::new(&minimal).actor(Launch { job: input::name(job), ..Launch::default() });
    let mut command = Command::new(trainer);
    command.arg("probe").env(CONFIG_VAR, serde_json::to_string(&config)?).env(OUTCOME_VAR, "/dev/stdout");
    command.env(FILES_VAR, trainer::files(settings, folders)?).stdin(Stdio::null());
    let output = command.output().context("cannot run the trainer")?;
    let crashed =
        || format!("the trainer ended ({}): {}", output.status, String::from_utf8_lossy(&output.stderr).trim());
    Ok(Outcome::from_json(&String::from_utf8_lossy(&output.stdout))
        .unwrap_or_else(|| Outcome::failure("Crashed", crashed(), true)))
}
