//! Property tests of every placement that validation accepts, with up to 8 GPUs for each learner.

use proptest::{
    option,
    prelude::*,
    sample::{select, subsequence},
    test_runner::{Config, RngSeed},
};
use rljob_config::{
    Plan,
    local_gpus::LocalGpus,
    plan::Launch,
    worker::{Device, LearnerPlan, Limits, Listen, Role},
};
use rljob_crds::{RLJob, validate};
use serde_json::{Value, json};

fn indices(gpus: u32) -> impl Strategy<Value = Option<Vec<u32>>> {
    // The range includes one index beyond the last GPU, which validation must reject.
    let all: Vec<u32> = (0..=gpus).collect();
    option::weighted(0.4, subsequence(all, 1..=gpus.max(1) as usize).prop_shuffle())
}

prop_compose! {
    fn spec()(gpus in 0..=8u32)(
        gpus in Just(gpus),
        replicas in 1..4u32,
        (inferring, training, for_actors) in (indices(gpus), indices(gpus), indices(gpus)),
        location in select(vec!["learner", "learner", "actor"]),
        device in select(vec!["auto", "auto", "auto", "cpu", "sharedGpu", "dedicatedGpu"]),
        (actors, share) in (1..20u32, select(vec![0., 0.1, 0.25, 0.3, 1.])),
    ) -> Value {
        json!({
            "environment": {"id": "CartPole-v1"},
            "stop": {"envSteps": 1},
            "learners": {"replicas": replicas, "gpus": gpus},
            "inference": {"location": location, "device": device, "gpuIndices": inferring},
            "training": {"gpuIndices": training},
            "actors": {"replicas": actors, "gpus": share, "gpuIndices": for_actors.filter(|_| share > 0.)},
        })
    }
}

fn accepted() -> impl Strategy<Value = (RLJob, Plan)> {
    spec().prop_filter_map("refused", |spec| {
        let job = RLJob::new("job", serde_json::from_value(spec).unwrap());
        let plan = validate(&job).ok().map(|()| Plan::new(&job.spec.resolve()))?;
        Some((job, plan))
    })
}

fn learner(plan: &Plan, index: u32) -> LearnerPlan {
    match plan.learner(Launch { job: "job", index, ..Launch::default() }, Listen::Stdin, Limits::default()).role {
        Role::Learner(learner) => learner,
        Role::Actor => unreachable!(),
    }
}

fn gpus(devices: impl IntoIterator<Item = Device>) -> Vec<u32> {
    devices.into_iter().filter_map(|device| if let Device::Cuda(index) = device { Some(index) } else { None }).collect()
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::with_cases(500) })]

    #[test]
    fn a_learner_uses_exactly_the_gpus_that_the_manifest_means((job, plan) in accepted()) {
        let (spec, host) = (&job.spec, learner(&plan, 0));
        let (count, device) = (spec.learners.gpus.unwrap(), json!(spec.inference.device));
        let (training, inferring) = (gpus(host.ranks.iter().map(|rank| rank.device)), gpus(host.inference.clone()));
        prop_assert!(training.iter().chain(&inferring).all(|&index| index < count));
        prop_assert_eq!(training.is_empty(), count == 0);
        prop_assert!(training.iter().all(|index| training.iter().filter(|other| *other == index).count() == 1));
        prop_assert!(spec.training.gpu_indices.as_ref().is_none_or(|named| *named == training));
        prop_assert!(spec.inference.gpu_indices.as_ref().is_none_or(|named| *named == inferring));

        let shared = inferring.iter().filter(|index| training.contains(index)).count();
        if device == "cpu" || count == 0 || json!(spec.inference.location) == "actor" {
            prop_assert!(inferring.is_empty());
        } else if device == "sharedGpu" {
            prop_assert_eq!(&inferring[..], &training[..1]);
        } else if spec.inference.gpu_indices.is_none() {
            prop_assert!(!inferring.is_empty());
            prop_assert_eq!(shared > 0, device == "auto" && training.len() == count as usize);
            prop_assert_eq!(training.len() + inferring.len() - shared, count as usize, "a GPU is idle");
        }
        if spec.training.gpu_indices.is_none() {
            prop_assert_eq!(training.len() + inferring.len() - shared, count as usize, "a GPU is idle");
        }
    }

    #[test]
    fn each_process_has_a_budget_wherever_it_works_and_no_gpu_is_promised_twice((job, plan) in accepted()) {
        let Ok(local) = LocalGpus::new(&plan.settings, job.spec.actors.replicas) else {
            prop_assert!(job.spec.actors.gpu_indices.is_some(), "actors that choose their own GPUs always fit");
            return Ok(());
        };
        let mut allocated = vec![0.; local.gpus_needed() as usize];
        for (index, visible) in (0..).zip(&local.learners) {
            let mut host = learner(&plan, index);
            local.shrink_budgets(&mut host);
            for (local_rank, rank) in host.ranks.iter().enumerate() {
                let used = gpus([rank.device].into_iter().chain(host.inference.iter().copied().filter(|_| local_rank == 0)));
                prop_assert!(used.iter().all(|&gpu| rank.gpu_memory.iter().filter(|budget| budget.index == gpu).count() == 1));
                for budget in &rank.gpu_memory {
                    prop_assert!(used.contains(&budget.index) && budget.fraction > 0.);
                    allocated[visible[budget.index as usize] as usize] += budget.fraction;
                }
            }
        }
        local.actors.iter().for_each(|&gpu| allocated[gpu as usize] += plan.settings.actor_budget().unwrap().fraction);
        prop_assert!(allocated.iter().all(|&total| total < 0.9 + 1e-9), "{:?}", allocated);

        let loads = local.actors.iter().map(|gpu| local.actors.iter().filter(|other| *other == gpu).count());
        prop_assert!(loads.clone().max().unwrap_or(0) - loads.min().unwrap_or(0) <= 1);
    }
}
