//! What to do about the stage that limits a job's speed.

use rljob_config::outcome::Progress;

/// What the stage is and what would help, in two sentences. `None` until it is known.
pub fn on_bottleneck(progress: &Progress) -> Option<String> {
    let (learner, actor) = (progress.learner_time.unwrap_or_default(), progress.actor_time.unwrap_or_default());
    let stage = progress.bottleneck.as_deref()?;
    let (who, share, doing, advice) = match stage {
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
    Some(format!("{stage}: {who} spend {:.0}% of their time {doing}. {advice}.", 100. * share))
}
