//! The control messages as the API's own types.

use rljob_config::{
    folder::Change,
    outcome::{ActorTime, CheckpointStatus, LearnerTime, Progress, Score},
    wait::{Stage, WaitReason},
    worker::Limits,
};

use crate::v1;

/// Converts both ways between two structs that have the same fields. Those after a `;` are optional mirrors.
macro_rules! mirror {
    ($one:path, $other:path, $($field:ident),+ $(; $($nested:ident),+)?) => {
        impl From<$one> for $other {
            fn from(value: $one) -> Self {
                Self { $($field: value.$field,)+ $($($nested: value.$nested.map(Into::into)),+)? }
            }
        }
        impl From<$other> for $one {
            fn from(value: $other) -> Self {
                Self { $($field: value.$field,)+ $($($nested: value.$nested.map(Into::into)),+)? }
            }
        }
    };
}

mirror!(Limits, v1::Limits, revision, env_steps, mean_return, seconds, suspend);
mirror!(CheckpointStatus, v1::CheckpointStatus, latest, updates, error, resumed_from, damaged; last_change);
mirror!(Change, v1::Change, env_steps, description, kept);
mirror!(LearnerTime, v1::LearnerTime, waiting, training, all_reduce, inference);
mirror!(ActorTime, v1::ActorTime, environment, transport, inference, idle);
mirror!(Score, v1::Score, mean_return, episodes, updates, episode_length, agent_returns, info, unfinished);
mirror!(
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
    learner_restarts,
    environment_restarts,
    last_environment_error,
    all_reduce_bytes_per_second,
    micro_batch_size,
    episode_length,
    agent_returns,
    warnings,
    info;
    evaluation, learner_time, actor_time
);

impl From<WaitReason> for v1::WaitReason {
    fn from(WaitReason { stage, what, learners, actors }: WaitReason) -> Self {
        Self { stage: stage.name(), what, learners, actors }
    }
}

impl v1::WaitReason {
    /// `None` for a stage of a later release.
    pub fn understood(self) -> Option<WaitReason> {
        Some(WaitReason {
            stage: Stage::named(&self.stage)?,
            what: self.what,
            learners: self.learners,
            actors: self.actors,
        })
    }
}
