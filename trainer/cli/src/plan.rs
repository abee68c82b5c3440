//! `rljob plan`: shows each rank's device and share of the batch, as a table or as JSON.

use anyhow::Result;
use indicatif::HumanCount;
use rljob_config::{
    Plan, Settings,
    defaults::GPU_RESOURCE,
    local_gpus::LocalGpus,
    settings::{Location, ObservationSize, format_bytes},
    worker::{Budget, Device},
};
use rljob_crds::RLJob;
use serde_json::{Value, json};

use crate::{
    input,
    text::{count, write_stdout},
};

pub fn print(job: &RLJob, json: bool) -> Result<()> {
    let plan = Plan::new(&job.spec.resolve());
    let text = if json { serde_json::to_string_pretty(&self::json(job, &plan))? } else { table(job, &plan).join("\n") };
    write_stdout(format!("{text}\n").as_bytes())
}

pub fn json(job: &RLJob, plan: &Plan) -> Value {
    let mut document = json!(plan);
    let settings = &plan.settings;
    let (devices, budget) = (settings.inference_devices(Location::Actor), settings.actor_budget());
    document["actors"] = json!({"inference": devices, "gpuMemory": budget.as_slice()});
    if let Some(memory) = settings.planned_replay_memory() {
        document["replayMemory"] = json!(memory);
    }
    if let Some((bytes, least)) = update_memory(plan) {
        document["updateMemory"] = json!({"bytes": bytes, "leastBytes": least});
    }
    document["localGpus"] = json!(LocalGpus::new(settings, job.spec.actors.max_replicas()).ok());
    document
}

/// Returns a description of the job in one line.
pub fn headline(job: &RLJob, plan: &Plan) -> String {
    let settings = &plan.settings;
    format!(
        "{}: {} on {}, with {} ({}) and {} of {}",
        input::name(job),
        settings.algorithm.name(),
        settings.environment.id,
        count(settings.learners.replicas, "learner"),
        count(plan.ranks.len() as u32, "rank"),
        match job.spec.actors.autoscaling {
            Some(bounds) => format!("{} to {}", bounds.clamp(0), count(bounds.max_replicas, "actor")),
            None => count(job.spec.actors.replicas, "actor"),
        },
        count(settings.actors.envs_per_actor, "environment"),
    )
}

fn table(job: &RLJob, plan: &Plan) -> Vec<String> {
    let training = &plan.settings.training;
    let collective = if plan.settings.learners.gpus.is_some() { "NCCL" } else { "Gloo" };
    let exchange = if plan.ranks.len() > 1 { format!(", all-reduced over {collective}") } else { String::new() };
    let unrolls = match plan.settings.trains_on_unrolls() {
        true => format!(" ({} of {})", count(training.unrolls() as u32, "unroll"), training.unroll_length),
        false => String::new(),
    };
    let mut lines =
        vec![headline(job, plan), format!("Each update takes {} steps{unrolls}{exchange}.", training.batch_size)];
    lines.extend(describe_replay(&plan.settings));
    lines.extend(update_memory(plan).map(|(bytes, least)| {
        format!(
            "An update needs about {} on each rank. With less, it falls back to micro-batches, down to about {}.",
            format_bytes(bytes),
            format_bytes(least)
        )
    }));
    lines.push(String::new());
    lines.extend(device_table(plan));
    lines.extend(describe_actor_devices(&plan.settings).map(|line| format!("\n{line}")));
    lines.extend(plan.settings.actors.gpu.iter().map(|gpu| {
        let gets_whole_gpu = gpu.resource == GPU_RESOURCE && gpu.share < 1.;
        let caveat = if gets_whole_gpu {
            ": a whole GPU, unless the cluster slices it or actors.gpuResource names a slice"
        } else {
            ""
        };
        format!("On a cluster, each asks for one {}{caveat}.", gpu.resource)
    }));
    lines.extend(describe_local_gpus(job, &plan.settings).map(|line| format!("\n{line}")));
    let idle = plan.ranks.iter().filter(|rank| rank.batch_size == 0).count() as u32;
    if idle > 0 {
        lines.push(format!("\nNo steps are left for {}; raise training.batchSize.", count(idle, "rank")));
    }
    lines
}

/// Estimates the bytes of a rank's update: as configured, and with the smallest micro-batches.
fn update_memory(plan: &Plan) -> Option<(u64, u64)> {
    let (settings, steps) = (&plan.settings, plan.settings.steps_per_pass(&plan.ranks[0]));
    let configured = settings.training.micro_batch_size.unwrap_or(steps);
    settings.planned_update_memory(steps, configured).zip(settings.planned_update_memory(steps, settings.item_length()))
}

fn describe_replay(settings: &Settings) -> Vec<String> {
    let Some((replay, memory)) = settings.replay.zip(settings.planned_replay_memory()) else { return Vec::new() };
    let mut lines = vec![
        format!(
            "Training begins after {} steps, and then trains on {} steps for each one collected.",
            HumanCount(replay.min_size),
            replay.samples_per_insert
        ),
        format!(
            "Replay holds {} steps in {} of memory: {} for each step, and {} on each learner.",
            HumanCount(replay.capacity),
            format_bytes(memory.bytes),
            format_bytes(memory.bytes_per_step),
            format_bytes(memory.bytes_per_learner)
        ),
    ];
    if settings.environment.observation_size().is_none() {
        lines.push(format!(
            "That assumes observations of up to {}; `rljob doctor` makes the environment and prints the real figure.",
            format_bytes(ObservationSize::ASSUMED.whole)
        ));
    }
    lines
}

fn percent(budget: &Budget) -> String {
    format!("{}%", (budget.fraction * 1e4).round() / 100.)
}

fn device_table(plan: &Plan) -> Vec<String> {
    let gpus = plan.settings.learners.gpu_count();
    let row = |[learner, device, work, steps, memory]: [&str; 5]| {
        format!("{learner:<9}{device:<9}{work:<11}{steps:<10}{memory}").trim_end().to_owned()
    };
    let mut rows = vec![row(["LEARNER", "DEVICE", "WORK", "STEPS", if gpus > 0 { "MEMORY" } else { "" }])];
    for (inference, ranks) in plan.inference.iter().zip(plan.ranks.chunks(plan.ranks.len() / plan.inference.len())) {
        let mut add = |device: Device, work: &str, steps: &str, budgets: &[Budget]| {
            let memory = budgets.iter().find(|budget| Device::Cuda(budget.index) == device).map(percent);
            rows.push(row([
                &inference.learner.to_string(),
                &device.to_string(),
                work,
                steps,
                &memory.unwrap_or_default(),
            ]));
        };
        for &device in &inference.devices {
            // On the first rank's GPU, inference shares that rank's memory budget.
            add(device, "inference", "", ranks[0].gpu_memory.get(1..).unwrap_or_default());
        }
        for rank in ranks {
            add(rank.device, &format!("rank {}", rank.rank), &rank.batch_size.to_string(), &rank.gpu_memory);
        }
        let used =
            |device: &Device| inference.devices.contains(device) || ranks.iter().any(|rank| rank.device == *device);
        (0..gpus).map(Device::Cuda).filter(|device| !used(device)).for_each(|device| add(device, "idle", "", &[]));
    }
    rows
}

fn describe_actor_devices(settings: &Settings) -> Option<String> {
    match (settings.inference_devices(Location::Actor).first(), settings.actor_budget()) {
        (Some(Device::Cuda(_)), Some(budget)) => {
            Some(format!("Each actor runs inference on its GPU, in at most {} of its memory.", percent(&budget)))
        }
        (Some(_), Some(_)) => {
            Some("Each actor runs inference on its own CPU, and has a GPU for its environments.".into())
        }
        (Some(_), None) => Some("Each actor runs inference on its own CPU.".into()),
        (None, Some(_)) => Some("Each actor has a GPU for its environments.".into()),
        (None, None) => None,
    }
}

fn describe_local_gpus(job: &RLJob, settings: &Settings) -> Option<String> {
    let gpus = match LocalGpus::new(settings, job.spec.actors.max_replicas()) {
        Ok(gpus) => gpus,
        Err(problem) => return Some(format!("A local run would be refused: {problem}.")),
    };
    let users = |index: u32| {
        let learner = gpus
            .learners
            .iter()
            .position(|indices| indices.contains(&index))
            .map(|learner| format!("learner {learner}"));
        let actors = gpus.actors.iter().filter(|&&gpu| gpu == index).count() as u32;
        let users: Vec<_> = learner.into_iter().chain((actors > 0).then(|| count(actors, "actor"))).collect();
        let memory_left =
            format!(", who leave it {:.0}% of the memory above", 100. * (1. - gpus.actor_share_of(index)));
        let memory_left = if users.len() > 1 { memory_left.as_str() } else { "" };
        (!users.is_empty()).then(|| format!("\n  GPU {index}: {}{memory_left}", users.join(" and ")))
    };
    let listed: String = (0..gpus.gpus_needed()).filter(|_| !gpus.actors.is_empty()).filter_map(users).collect();
    (gpus.gpus_needed() > 0).then(|| format!("A local run needs {}.{listed}", count(gpus.gpus_needed(), "GPU")))
}
