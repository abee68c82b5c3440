//! Refuses a capacity that cannot fit in memory, before replay has grown into it.

use rljob_config::{
    Settings,
    settings::{ReplayMemory, format_bytes},
};
use rljob_core::{
    env::Ending,
    space::Space,
    unrolls::{Schema, Unrolls},
};
use rljob_replay::{agent_bytes_per_step, observation_size};
use sysinfo::{MemoryRefreshKind, RefreshKind, System};

use crate::{context::RankContext, error::LearnerError};

/// The memory that each rank needs besides replay: for libtorch, a small model and the batches in flight.
const RANK_BYTES: u64 = 256 << 20;

/// A shard that grows beyond its planned size may take this fraction of the memory that nothing else uses.
const GROWTH_FRACTION: f64 = 0.75;

/// Returns the total and the unused bytes of this host or container.
fn total_and_free_memory() -> (u64, u64) {
    let system =
        System::new_with_specifics(RefreshKind::nothing().with_memory(MemoryRefreshKind::nothing().with_ram()));
    let (total, free) = (system.total_memory(), system.available_memory());
    system
        .cgroup_limits()
        .map_or((total, free), |it| (it.total_memory, it.total_memory.saturating_sub(it.rss).min(free)))
}

/// Returns the most steps of this size that one rank's shard may hold, if it holds `steps` now.
pub fn max_steps(context: &RankContext, capacity: u64, steps: u64, bytes_per_step: u64) -> u64 {
    let plan = &context.learner.plan;
    let planned = capacity.div_ceil(u64::from(context.planned_learners) * plan.ranks.len() as u64);
    let free_steps = total_and_free_memory().1 / u64::from(plan.ranks_on_host) / bytes_per_step.max(1);
    planned.max(((steps + free_steps) as f64 * GROWTH_FRACTION) as u64)
}

/// Fails with a message unless the shards of this many of the job's ranks fit in this host or container.
pub fn check_replay_memory(settings: &Settings, memory: ReplayMemory, ranks_on_host: u32) -> Result<(), String> {
    let (limit, _) = total_and_free_memory();
    let available = limit.saturating_sub(RANK_BYTES * u64::from(ranks_on_host));
    let needed = (memory.bytes / u64::from(settings.learners.world_size())).saturating_mul(ranks_on_host.into());
    let Some(replay) = settings.replay.filter(|_| needed > available) else { return Ok(()) };
    let fitting = (replay.capacity as f64 * available as f64 / needed as f64) as u64;
    Err(format!(
        "replay.capacity of {} steps needs {} here, at {} for each step, and this host or container has {}; lower it to \
         under {fitting}, or give the learners more memory or more hosts",
        replay.capacity,
        format_bytes(needed),
        format_bytes(memory.bytes_per_step),
        format_bytes(limit),
    ))
}

/// Checks the memory for observations of `space`. Any `unrolls` show which of them are stacks, and how long episodes are.
/// Returns the bytes of a step. It assumes that no learner is missing, since the shards of fewer grow only as far as they fit.
pub fn check(
    context: &RankContext,
    space: &Space,
    schema: &Schema,
    unrolls: Option<&Unrolls>,
) -> Result<u64, LearnerError> {
    let (mut settings, plan) = (context.settings().clone(), &context.learner.plan);
    settings.learners.replicas = context.view().addressed_learners();
    let count = |is_counted: fn(Ending) -> bool| {
        unrolls.iter().flat_map(|unrolls| &unrolls.endings).filter(|&&ending| is_counted(ending)).count() as f64
    };
    let episodes_per_step = count(Ending::ends) / count(|ending| ending != Ending::Absent).max(1.);
    let size = observation_size(space, unrolls).plus(agent_bytes_per_step(schema));
    let Some(memory) = settings.replay_memory(size, episodes_per_step) else {
        return Ok(0);
    };
    check_replay_memory(&settings, memory, plan.ranks_on_host).map_err(LearnerError::OutOfMemory)?;
    // Only a learner on a cluster keeps the records, and only there is memory requested.
    let requested = settings.planned_replay_memory().map_or(0, |planned| planned.bytes_per_learner);
    if plan.keeps_records && memory.bytes_per_learner > requested + RANK_BYTES {
        let message = format!(
            "this environment's steps need {} on each learner, where {} was planned; unless learners.template requests \
             that much memory, a learner may be evicted as replay fills",
            format_bytes(memory.bytes_per_learner),
            format_bytes(requested),
        );
        context.status.warn("replay.capacity", &message);
    }
    Ok(memory.bytes_per_step)
}
