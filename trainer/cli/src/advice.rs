//! Advice about the stage that limits a job's speed.

use rljob_config::outcome::Progress;

/// Returns two sentences: what the bottleneck is, and what would help. Returns `None` until the bottleneck is known.
pub fn on_bottleneck(progress: &Progress) -> Option<String> {
    let (learner, actor) = (progress.learner_time.unwrap_or_default(), progress.actor_time.unwrap_or_default());
    let stage = progress.bottleneck.as_deref()?;
    let (role, share, activity, advice) = match stage {
        "actors" => (
            "learners",
            learner.waiting,
            "waiting for data",
            "Raise actors.replicas (kubectl scale does, while the job runs) or set actors.autoscaling",
        ),
        "transport" => (
            "actors",
            actor.transport,
            "waiting for actions",
            "Raise actors.groups and actors.envsPerActor, or set inference.location to actor",
        ),
        "inference" => (
            "learners",
            learner.inference,
            "choosing actions",
            "Give inference a GPU (inference.device), add learners, or set inference.location to actor",
        ),
        "training" => (
            "learners",
            learner.training,
            "computing updates",
            "Raise learners.gpus or learners.replicas, or give learners more CPU; more actors will not help",
        ),
        "allReduce" => (
            "learners",
            learner.all_reduce,
            "exchanging gradients",
            "Raise training.batchSize, put more GPUs on fewer hosts, or use learners.hostNetwork or learners.rdma",
        ),
        _ => return Some(stage.into()),
    };
    Some(format!("{stage}: {role} spend {:.0}% of their time {activity}. {advice}.", 100. * share))
}
