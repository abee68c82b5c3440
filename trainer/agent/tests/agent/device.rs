//! The properties that make training on a GPU fast, as far as a CPU can show them.

use rljob_agent::{Agent, Backend, device_reads, policy};
use rljob_config::settings::{Memory, Optimizer, Precision};
use rljob_core::{seed::Key, space::Dtype};
use rljob_torch::SingleRank;
use tch::{Device, Kind};

use crate::{
    collector::{batches, pack},
    jobs::*,
    learning::{guess, quick, solves},
    ranks::train,
};

#[test]
fn the_host_waits_for_the_device_once_in_each_update_and_each_inference_batch() {
    let spaces = mixed(array(Dtype::U8, &[2, 36, 36]));
    for algorithm in [IMPALA, A2C, PPO] {
        let mut settings = normalized(algorithm);
        (settings.training.micro_batch_size, settings.model.memory) = (Some(8), Memory::Lstm);
        let batch = &batches(&settings, &spaces, 1)[0];
        let mut agent = Agent::new(&settings, &spaces, Backend::without_kernels(Device::Cpu)).unwrap();
        let mut replica = policy(&settings, &spaces, Device::Cpu).unwrap();

        let before = device_reads();
        assert_eq!(agent.update(batch, 0, counters(&settings, 0), &mut SingleRank).unwrap().skipped, None);
        let snapshot = agent.snapshot().unwrap();
        assert_eq!(device_reads() - before, 1);

        replica.load_snapshot(&snapshot).unwrap();
        let (seen, mut state) =
            (&batch.observations[..spaces.observation.bytes()], vec![0.; replica.schema().state_size]);
        replica.act_after_reset(seen, &[Key(0)], &mut state).unwrap();
        assert_eq!(device_reads() - before, 3);
    }
}

#[test]
fn the_device_takes_and_skips_the_same_steps_of_ppo_as_the_host() {
    let spaces = choice(array(Dtype::F32, &[4]));
    let rms_prop = Optimizer::RmsProp { decay: 0.9, momentum: 0.5, epsilon: 1e-3 };
    for (optimizer, max_grad_norm) in [(settings(PPO).training.optimizer, 0.05), (rms_prop, 0.)] {
        let mut settings = settings(PPO);
        (settings.training.optimizer, settings.training.max_grad_norm) = (optimizer, max_grad_norm);
        let mut batches = batches(&settings, &spaces, 4);
        // The first spoils the returns. The second spoils only the gradient of one minibatch.
        batches[1].rewards[27] = f32::NAN;
        batches[2].observations[..4].copy_from_slice(&f32::INFINITY.to_le_bytes());
        let [host, device] = [Backend::new, Backend::without_kernels].map(|backend| {
            let mut agent =
                Agent::new(&settings, &spaces, Backend { kind: Kind::Double, ..backend(Device::Cpu) }).unwrap();
            let mut update =
                |index| agent.update(&batches[index], 0, counters(&settings, index), &mut SingleRank).unwrap();
            let skipped = [0, 1, 2, 3].map(|index| update(index).skipped);
            let state = agent.state_dict().unwrap().read().unwrap();
            let arrays = state.weights.into_values().chain(state.optimizer.into_values());
            (skipped, arrays.flat_map(|array| array.values.as_slice::<f64>().unwrap().to_vec()).collect::<Vec<_>>())
        });
        assert_eq!(host.0.each_ref().map(Option::is_some), [false, true, true, false]);
        assert_eq!(host.0, device.0);
        assert!(distance(&host.1, &device.1) < 1e-10, "{optimizer:?}");
    }
}

#[test]
fn a_snapshot_gives_a_policy_the_weights_as_they_were_whatever_training_does_next() {
    let (spaces, mut settings) = (mixed(array(Dtype::F32, &[4])), normalized(PPO));
    settings.model.memory = Memory::Gru;
    let (mut agent, batches) = (agent(&settings, &spaces), batches(&settings, &spaces, 2));
    agent.update(&batches[0], 0, counters(&settings, 0), &mut SingleRank).unwrap();
    let (snapshot, then) = (agent.snapshot().unwrap(), agent.weights().unwrap());
    agent.update(&batches[1], 0, counters(&settings, 1), &mut SingleRank).unwrap();

    let [adopted, loaded, later] = [None, Some(then), Some(agent.weights().unwrap())].map(|weights| {
        let mut policy = policy(&settings, &spaces, Device::Cpu).unwrap();
        match weights {
            Some(weights) => policy.load(&weights).unwrap(),
            None => policy.load_snapshot(&snapshot).unwrap(),
        }
        let mut state = vec![0.; policy.schema().state_size];
        let output = policy
            .act_after_reset(&batches[0].observations[..spaces.observation.bytes()], &[Key(1)], &mut state)
            .unwrap();
        (state, output)
    });
    assert!(adopted == loaded && adopted != later);
}

#[test]
fn bf16_stays_near_f32_keeps_ranks_identical_and_learns() {
    for algorithm in [IMPALA, DQN, R2D2, SAC] {
        let (spaces, mut settings) = (spaces_for(&algorithm, array(Dtype::U8, &[2, 36, 36])), settings(algorithm));
        let batches = batches(&settings, &spaces, 1);
        let [full, half] = [Precision::F32, Precision::Bf16].map(|precision| {
            settings.training.precision = precision;
            metric(&train(&settings, &spaces, Kind::Float, &batches, &[4, 3]).updates[0], "losses/grad_norm")
        });
        assert!((1e-5..0.05).contains(&(half / full - 1.).abs()), "{:?}: {half} against {full}", settings.algorithm);
    }

    for algorithm in [PPO, DQN, R2D2] {
        let mut settings = quick(algorithm);
        settings.training.precision = Precision::Bf16;
        solves(guess(array(Dtype::F32, &[1]), |cue, _| pack(Dtype::F32, [cue])), &settings, 100);
    }
}
