//! `rljob plan`.

use std::io::{self, ErrorKind, Write};

use anyhow::{Context, Result};
use rljob_crds::{Plan, RLJob, Settings};

use crate::{input, text::count};

pub fn print(job: &RLJob, json: bool) -> Result<()> {
    let plan = Plan::new(&Settings::resolve(&job.spec));
    let text = if json { serde_json::to_string_pretty(&plan)? } else { table(job, &plan).join("\n") };
    match writeln!(io::stdout(), "{text}") {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write the plan"),
    }
}

/// The job in one line.
pub fn headline(job: &RLJob, plan: &Plan) -> String {
    let settings = &plan.settings;
    format!(
        "{}: {} on {}, with {} ({}) and {} of {}",
        input::name(job),
        settings.algorithm.name(),
        settings.environment.id,
        count(settings.learners.replicas, "learner"),
        count(plan.ranks.len() as u32, "rank"),
        count(job.spec.actors.replicas, "actor"),
        count(settings.actors.envs_per_actor, "environment"),
    )
}

fn table(job: &RLJob, plan: &Plan) -> Vec<String> {
    let training = &plan.settings.training;
    let collective = if plan.settings.learners.gpus > 0 { "NCCL" } else { "Gloo" };
    let exchange = if plan.ranks.len() > 1 { format!(", all-reduced over {collective}") } else { String::new() };
    let unrolls = count(training.unrolls() as u32, "unroll");
    let mut lines = vec![
        headline(job, plan),
        format!("Each update takes {} steps ({unrolls} of {}){exchange}.", training.batch_size, training.unroll_length),
        String::new(),
        "LEARNER  DEVICE   WORK       STEPS".into(),
    ];
    let ranks_per_learner = plan.ranks.len() / plan.inference.len();
    for (inference, ranks) in plan.inference.iter().zip(plan.ranks.chunks(ranks_per_learner)) {
        let learner = inference.learner;
        lines.extend(inference.devices.iter().map(|device| format!("{learner:<9}{device:<9}inference")));
        lines.extend(
            ranks.iter().map(|rank| format!("{learner:<9}{:<9}rank {:<6}{}", rank.device, rank.rank, rank.batch_size)),
        );
    }
    if plan.inference.iter().all(|inference| inference.devices.is_empty()) {
        lines.push("\nEach actor runs inference on its own CPU.".into());
    }
    let idle = plan.ranks.iter().filter(|rank| rank.batch_size == 0).count() as u32;
    if idle > 0 {
        lines.push(format!("\nNo steps are left for {}; raise training.batchSize.", count(idle, "rank")));
    }
    lines
}
