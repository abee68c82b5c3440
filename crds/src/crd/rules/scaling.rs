//! The rules on the numbers of workers, and on gang scheduling.

use super::cel::{Rule, exactly_one, get, has, object_name, reject};

pub fn rules() -> Vec<Rule> {
    let min_replicas = "actors.autoscaling.minReplicas";
    vec![
        reject(
            min_replicas,
            format!("{} && self.{min_replicas} > self.actors.autoscaling.maxReplicas", has(min_replicas)),
            "is above maxReplicas; lower it, or raise maxReplicas",
        ),
        reject(
            "learners.minReplicas",
            format!("{} > {}", get("learners.minReplicas", 1), get("learners.replicas", 1)),
            "is above learners.replicas; lower it, or raise learners.replicas",
        ),
        exactly_one("scheduling", &["kueue", "volcano", "coscheduling"], "kueue: {queue: team}"),
        object_name("scheduling.kueue.queue", "LocalQueue"),
        object_name("scheduling.volcano.queue", "queue"),
        object_name("scheduling.coscheduling.schedulerName", "scheduler"),
    ]
}
