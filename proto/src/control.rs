//! Conversions between the control messages and the types of `rljob_config`.

use rljob_config::{
    folder::Change,
    outcome::{ActorTime, CheckpointStatus, LearnerTime, Progress, ReplayProgress, Score},
    wait::{Stage, WaitReason},
    worker::Limits,
};

use rljob_membership::View;

use crate::v1;

/// Implements `From` in both directions between two structs that have the same fields. Each field after a `;` is an
/// `Option` of a struct that is itself converted.
macro_rules! convert_both_ways {
    ($native:path, $message:path, $($field:ident),+ $(; $($nested:ident),+)?) => {
        impl From<$native> for $message {
            fn from(value: $native) -> Self {
                Self { $($field: value.$field,)+ $($($nested: value.$nested.map(Into::into)),+)? }
            }
        }
        impl From<$message> for $native {
            fn from(value: $message) -> Self {
                Self { $($field: value.$field,)+ $($($nested: value.$nested.map(Into::into)),+)? }
            }
        }
    };
}

convert_both_ways!(Limits, v1::Limits, revision, env_steps, mean_return, seconds, suspend);
convert_both_ways!(CheckpointStatus, v1::CheckpointStatus, latest, updates, error, resumed_from, damaged; last_change);
convert_both_ways!(View, v1::View, number, replicas, attempts, member_since, restarts);
convert_both_ways!(Change, v1::Change, env_steps, description, kept);
convert_both_ways!(LearnerTime, v1::LearnerTime, waiting, training, all_reduce, inference);
convert_both_ways!(ActorTime, v1::ActorTime, environment, transport, inference, idle);
convert_both_ways!(ReplayProgress, v1::ReplayProgress, size, samples_per_insert);
convert_both_ways!(Score, v1::Score, mean_return, episodes, updates, episode_length, agent_returns, info, unfinished);
convert_both_ways!(
    Progress,
    v1::Progress,
    env_steps,
    frames,
    updates,
    steps_per_second,
    mean_return,
    policy_lag,
    bottleneck,
    seconds,
    episodes,
    skipped_updates,
    learners,
    learner_restarts,
    environment_restarts,
    last_environment_error,
    all_reduce_bytes_per_second,
    micro_batch_size,
    episode_length,
    agent_returns,
    warnings,
    info;
    evaluation, learner_time, actor_time, replay
);

impl From<WaitReason> for v1::WaitReason {
    fn from(WaitReason { stage, what, learners, actors }: WaitReason) -> Self {
        Self { stage: stage.name(), what, learners, actors }
    }
}

impl v1::WaitReason {
    /// Converts the message. Returns `None` if its stage is unknown, as one from a later release may be.
    pub fn parse(self) -> Option<WaitReason> {
        Some(WaitReason {
            stage: Stage::named(&self.stage)?,
            what: self.what,
            learners: self.learners,
            actors: self.actors,
        })
    }
}
