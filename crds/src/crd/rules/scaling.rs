//! The rules on autoscaling and gang scheduling.

use super::cel::{Rule, exactly_one, has, object_name, reject};

pub fn rules() -> Vec<Rule> {
    let min_replicas = "actors.autoscaling.minReplicas";
    vec![
        reject(
            min_replicas,
            format!("{} && self.{min_replicas} > self.actors.autoscaling.maxReplicas", has(min_replicas)),
            "is above maxReplicas; lower it, or raise maxReplicas",
        ),
        exactly_one("scheduling", &["kueue", "volcano", "coscheduling"], "kueue: {queue: team}"),
        object_name("scheduling.kueue.queue", "LocalQueue"),
        object_name("scheduling.volcano.queue", "queue"),
        object_name("scheduling.coscheduling.schedulerName", "scheduler"),
    ]
}
