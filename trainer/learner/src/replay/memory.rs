//! Refuses a capacity that cannot fit in memory, before replay has grown into it.

use rljob_config::settings::{ObservationSize, format_bytes};
use sysinfo::{MemoryRefreshKind, RefreshKind, System};

use crate::{context::RankContext, error::LearnerError};

/// The memory that each rank needs besides replay: for libtorch, a small model and the batches in flight.
const RANK_BYTES: u64 = 256 << 20;

pub fn check(context: &RankContext, observation: ObservationSize) -> Result<(), LearnerError> {
    let (settings, plan) = (context.settings(), &context.learner.plan);
    let (Some(replay), Some(memory)) = (settings.replay, settings.replay_memory(observation)) else { return Ok(()) };
    let system =
        System::new_with_specifics(RefreshKind::nothing().with_memory(MemoryRefreshKind::nothing().with_ram()));
    let limit = system.cgroup_limits().map_or(system.total_memory(), |limits| limits.total_memory);
    let available = limit.saturating_sub(RANK_BYTES * u64::from(plan.ranks_on_host));
    let needed = (memory.bytes / u64::from(plan.world_size)).saturating_mul(plan.ranks_on_host.into());
    if needed > available {
        let fitting = (replay.capacity as f64 * available as f64 / needed as f64) as u64;
        return Err(LearnerError::OutOfMemory(format!(
            "replay.capacity of {} steps needs {} here, at {} for each step, and this host or container has {}; lower \
             it to under {fitting}, or give the learners more memory or more hosts",
            replay.capacity,
            format_bytes(needed),
            format_bytes(memory.bytes_per_step),
            format_bytes(limit),
        )));
    }
    // Only a learner on a cluster keeps the records, and only there is memory requested.
    let requested = settings.planned_replay_memory().map_or(0, |planned| planned.bytes_per_learner);
    if plan.keeps_records && memory.bytes_per_learner > requested + RANK_BYTES {
        let message = format!(
            "these observations need {} on each learner, where {} was planned; unless learners.template requests that \
             much memory, a learner may be evicted as replay fills",
            format_bytes(memory.bytes_per_learner),
            format_bytes(requested),
        );
        context.status.warn("replay.capacity", &message);
    }
    Ok(())
}
