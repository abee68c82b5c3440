//! The rules on autoscaling and gang scheduling.

use super::{Rule, exactly_one, has, object_name, refuse};

pub fn rules() -> Vec<Rule> {
    let least = "actors.autoscaling.minReplicas";
    vec![
        refuse(
            least,
            format!("{} && self.{least} > self.actors.autoscaling.maxReplicas", has(least)),
            "is above maxReplicas; lower it, or raise maxReplicas",
        ),
        exactly_one("scheduling", &["kueue", "volcano", "coscheduling"], "kueue: {queue: team}"),
        object_name("scheduling.kueue.queue", "LocalQueue"),
        object_name("scheduling.volcano.queue", "queue"),
        object_name("scheduling.coscheduling.schedulerName", "scheduler"),
    ]
}
