//! Tests of how two specs' settings compare, and of which defaults a resumed run gets.

use rljob_config::settings::{Algorithm, Difference, Task};
use serde_json::{Value, json};

fn differences(old: Value, new: Value) -> Vec<String> {
    let [old, new] = [old, new].map(|sections| {
        let mut spec = json!({"environment": {"id": "Maze-v0"}, "stop": {"envSteps": 100}});
        spec.as_object_mut().unwrap().extend(sections.as_object().unwrap().clone());
        serde_json::from_value::<rljob_crds::RLJobSpec>(spec).unwrap().resolve()
    });
    new.differences(&old).iter().map(Difference::to_string).collect()
}

#[test]
fn each_difference_has_its_name_in_a_manifest_and_both_values() {
    let environment = |extra: Value| {
        let mut environment = json!({"id": "Maze-v0"});
        environment.as_object_mut().unwrap().extend(extra.as_object().unwrap().clone());
        json!({"environment": environment})
    };
    for (new, expected) in [
        (json!({"training": {"seed": 7}}), "training.seed was 1 and is now 7"),
        (json!({"training": {"rewardClip": 1}}), "training.rewardClip was left out and is now 1.0"),
        (json!({"training": {"optimizer": {"rmsProp": {}}}}), r#"training.optimizer was "adam" and is now "rmsProp""#),
        (json!({"algorithm": {"impala": {"discount": 0.5}}}), "algorithm.impala.discount was 0.99 and is now 0.5"),
        (json!({"model": {"initFrom": "other"}}), r#"model.initFrom was left out and is now "other""#),
        (environment(json!({"kwargs": {"walls": null}})), "environment.kwargs.walls was left out and is now null"),
        (environment(json!({"atariPreprocessing": false})), "environment.atariPreprocessing was true and is now false"),
        (
            environment(json!({"wrappers": [{"name": "A"}]})),
            r#"environment.wrappers was [] and is now [{"kwargs":null,"name":"A"}]"#,
        ),
    ] {
        assert_eq!(differences(json!({}), new), [expected]);
    }
}

#[test]
fn limits_counts_and_placement_are_no_difference() {
    let schedule = json!({"linear": {"to": 0}});
    let old = json!({"training": {"learningRateSchedule": schedule, "deterministic": true, "batchSize": 512}});
    let mut new = json!({
        "environment": {"id": "Maze-v0", "python": "python3.12", "maxRestarts": 9, "infoKeys": ["score"]},
        "stop": {"envSteps": 900}, "learners": {"replicas": 3, "gpus": 2}, "actors": {"replicas": 7, "groups": 1},
        "inference": {"location": "actor"}, "evaluation": {}, "storage": {"keepLast": 9}, "training": old["training"],
    });
    new["training"]["microBatchSize"] = json!(32);
    assert_eq!(differences(old.clone(), new), [""; 0]);
    let fixed =
        json!({"training": {"learningRateSchedule": {"linear": {"to": 0, "envSteps": 900}}, "deterministic": true}});
    assert_eq!(differences(old, fixed), ["training.learningRateSchedule was [[100,0.0]] and is now [[900,0.0]]"]);
}

#[test]
fn only_what_the_manifest_leaves_out_takes_the_first_defaults() {
    let spec = json!({"environment": {"id": "Maze-v0"}, "stop": {}, "algorithm": {"ppo": {"discount": 0.5}}});
    let now = serde_json::from_value::<rljob_crds::RLJobSpec>(spec).unwrap().resolve();
    let task = Task { box_actions: 6, ..Task::default() };
    let first = now.clone().with_defaults_of(1).for_task(task);
    assert!(matches!(&first.algorithm, Algorithm::Ppo(ppo) if ppo.epochs == 4));
    assert_eq!((first.loss.discount, first.loss.entropy_cost.start), (0.5, 0.));
    assert_eq!((first.training.normalize_observations, first.has_first_defaults()), (Some(false), true));
    assert_eq!(now.clone().with_defaults_of(2).with_defaults_of(1).differences(&now), []);
}
