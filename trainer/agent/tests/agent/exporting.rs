//! The traced policies of the agents with replay act as the policies do.

use rljob_agent::{ActionSelection, Agent, Job, builder, export::TracedPolicy, greedy_policy};
use rljob_config::settings::{Memory, Settings};
use rljob_core::{
    actions::ActionLayout,
    seed::Key,
    space::{Dtype, Space, Spaces},
};
use serde_json::json;
use tch::{Device, Kind, Tensor};

use crate::{
    collector::{Collector, Task, random, trained},
    jobs::*,
    models::jobs_with_every_encoder,
    user_encoder::{lock_generator, with},
};

fn export(settings: &Settings, spaces: &Spaces, agent: &Agent, selection: ActionSelection) -> TracedPolicy {
    builder(settings).export(Job { settings, spaces }, selection, &agent.snapshot().unwrap()).unwrap()
}

/// Returns each leaf of packed observations as a matrix of f32.
pub fn leaves(space: &Space, observations: &[&[u8]]) -> Vec<Tensor> {
    let leaves = space.leaves().into_iter().map(|leaf| {
        let kind = match leaf.dtype {
            Dtype::U8 => Kind::Uint8,
            Dtype::I8 => Kind::Int8,
            Dtype::I16 => Kind::Int16,
            Dtype::I64 => Kind::Int64,
            Dtype::F32 => Kind::Float,
            Dtype::F64 => Kind::Double,
            other => unreachable!("no test here observes {other:?}"),
        };
        let bytes: Vec<_> =
            observations.iter().flat_map(|packed| &packed[leaf.offset..][..leaf.bytes()]).copied().collect();
        Tensor::from_data_size(&bytes, &[observations.len() as i64, leaf.elements() as i64], kind).to_kind(Kind::Float)
    });
    leaves.collect()
}

/// Returns the actions and the next state.
fn run(traced: &TracedPolicy, mut inputs: Vec<Tensor>, state: &Tensor) -> (Vec<f64>, Tensor) {
    if let Some(call) = &traced.user_encoder {
        // The only encoder file here returns its input.
        inputs.push(call.inputs.forward_ts(&inputs).unwrap());
    }
    inputs.extend((traced.state_size > 0).then(|| state.shallow_clone()));
    let outputs = traced.graph.forward_ts(&inputs).unwrap();
    let width = outputs.size()[1] - traced.state_size as i64;
    let actions = Vec::try_from(outputs.narrow(1, 0, width).reshape([-1])).unwrap();
    (actions, outputs.narrow(1, width, traced.state_size as i64).copy())
}

/// Feeds the graph the observations and rewards of unrolls that the greedy policy has collected.
pub fn acts_as_the_greedy_policy(mut settings: Settings, spaces: &Spaces) {
    (settings.training.reward_clip, settings.training.reward_scale) = (Some(1.), 3.);
    let _lock = lock_generator();
    let agent = trained(&settings, spaces, 1);
    let traced = export(&settings, spaces, &agent, ActionSelection::Greedy);
    let policy = greedy_policy(&settings, spaces, Device::Cpu).unwrap();
    let unrolls = Collector::with_policy(Task::noise(spaces), policy, 9).collect(&agent);
    let (schema, name) = (&unrolls.schema, settings.algorithm.name());
    let mut expected = unrolls.actions.clone();
    ActionLayout::new(&spaces.action).scale_to_bounds(&mut expected);

    let mut state = Tensor::zeros([9, traced.state_size as i64], (Kind::Float, Device::Cpu));
    for step in 0..schema.length {
        let positions = || (step..unrolls.steps()).step_by(schema.length);
        let gather =
            |all: &[f32], width| positions().flat_map(|at| widen(&all[at * width..][..width])).collect::<Vec<_>>();
        if schema.state_size > 0 && settings.world_model().is_none() {
            let memory = Vec::try_from(state.narrow(1, 0, schema.state_size as i64).reshape([-1])).unwrap();
            let acting = gather(unrolls.extras.get(rljob_replay::STATE), schema.state_size);
            assert!(distance(&memory, &acting) < 1e-5, "{name}'s state on {spaces}");
        }
        let observations = unrolls.observations.chunks(schema.observation_bytes).skip(step).step_by(schema.length + 1);
        let actions;
        (actions, state) = run(&traced, leaves(&spaces.observation, &observations.collect::<Vec<_>>()), &state);
        assert!(distance(&actions, &gather(&expected, schema.action_width)) < 1e-5, "{name} on {spaces}");
        if traced.reads_reward {
            state.select(1, -1).copy_(&Tensor::from_slice(&gather(&unrolls.rewards, 1)));
        }
        let continues: Vec<_> = positions().map(|at| f32::from(!unrolls.endings[at].ends())).collect();
        state *= Tensor::from_slice(&continues).unsqueeze(1);
    }
}

#[test]
fn the_greedy_graph_acts_as_the_greedy_policy_with_every_encoder() {
    jobs_with_every_encoder().into_iter().for_each(|(settings, spaces)| acts_as_the_greedy_policy(settings, &spaces));
}

#[test]
fn the_greedy_graph_acts_as_the_greedy_policy_with_a_users_encoder() {
    for algorithm in OFF_POLICY {
        let spaces = Spaces::new(array(Dtype::F32, &[3]), spaces_for(&algorithm, Space::Discrete(2)).action);
        acts_as_the_greedy_policy(with("identity", normalized(algorithm)), &spaces);
    }
}

#[test]
fn the_greedy_graph_acts_as_r2d2_with_a_gru_and_no_previous_reward() {
    let mut settings = changed(&normalized(R2D2), &[("/algorithm/r2d2/previousReward", json!(false))]);
    settings.model.memory = Memory::Gru;
    acts_as_the_greedy_policy(settings, &spaces_for(&R2D2, array(Dtype::F32, &[4])));
}

#[test]
fn the_sampling_graph_explores_within_the_mask_or_the_bounds() {
    let _lock = lock_generator();
    for algorithm in OFF_POLICY {
        let (settings, spaces) = (settings(algorithm.clone()), spaces_for(&algorithm, array(Dtype::F32, &[4])));
        let traced = export(&settings, &spaces, &trained(&settings, &spaces, 1), ActionSelection::Sample);
        let mut observation = random(&spaces.observation, &mut Key(1).rng());
        if algorithm != SAC {
            observation[..4].copy_from_slice(&[1, 0, 1, 1]);
        }
        let state = Tensor::zeros([500, traced.state_size as i64], (Kind::Float, Device::Cpu));
        let (actions, _) = run(&traced, leaves(&spaces.observation, &[&observation[..]; 500]), &state);
        if algorithm != SAC {
            assert_eq!([0., 1., 2., 3.].map(|action| actions.contains(&action)), [true, false, true, true]);
            continue;
        }
        for (column, (low, high)) in [(-1., 3.), (2., 2.5), (-2., 2.)].into_iter().enumerate() {
            let mut shares = actions.iter().skip(column).step_by(3).map(|action| (action - low) / (high - low));
            assert!(shares.clone().all(|share| (0.0..=1.).contains(&share)));
            assert!(shares.clone().any(|share| share < 0.1) && shares.any(|share| share > 0.9));
        }
    }
}
