//! An agent that is restored goes on exactly as one that never stopped.

use rljob_agent::{Agent, Backend};
use rljob_config::settings::{Memory, Optimizer, Schedule};
use rljob_core::space::Dtype;
use rljob_torch::SingleRank;
use tch::Device;

use crate::{
    collector::{batches, collected},
    jobs::*,
};

#[test]
fn a_restored_agent_makes_the_same_weights_from_the_same_batches() {
    let rms_prop = Optimizer::RmsProp { decay: 0.9, momentum: 0.5, epsilon: 1e-5 };
    for (algorithm, memory, optimizer) in [
        (IMPALA, Memory::Lstm, None),
        (PPO, Memory::None, None),
        (A2C, Memory::Gru, Some(rms_prop)),
        (DQN, Memory::None, Some(rms_prop)),
        (R2D2, Memory::Lstm, None),
        (SAC, Memory::None, None),
        (DREAMER, Memory::None, None),
        (DIRECTOR, Memory::None, None),
    ] {
        let spaces = spaces_for(&algorithm, array(Dtype::F32, &[3]));
        let mut settings = normalized(algorithm);
        (settings.model.memory, settings.training.optimizer) =
            (memory, optimizer.unwrap_or(settings.training.optimizer));
        settings.training.learning_rate = Schedule { start: 1e-2, points: vec![(300, 0.)], ends_at_limit: false };
        let (batches, collected) = (batches(&settings, &spaces, 8), collected(&settings, &spaces, 8));
        let train = |agent: &mut Agent, updates: std::ops::Range<usize>| {
            for index in updates {
                agent.observe(&collected[index], &mut SingleRank).unwrap();
                agent.update(&batches[index], 0, counters(&settings, index), &mut SingleRank).unwrap();
            }
            agent.checksum().unwrap()
        };
        let mut steady = agent(&settings, &spaces);
        train(&mut steady, 0..4);
        let (state, published) = (steady.state_dict().unwrap(), steady.weights().unwrap());
        let expected = train(&mut steady, 4..8);

        // The state is read only now, so the later updates must not have changed it.
        let state_dict = state.read().unwrap();
        let [mut restored, mut forgetful] =
            [(); 2].map(|()| Agent::uninitialized(&settings, &spaces, Backend::new(Device::Cpu)).unwrap());
        restored.load_state_dict(&state_dict).unwrap();
        assert_eq!(restored.weights().unwrap(), published);
        forgetful.load_weights(&state_dict.weights).unwrap();
        assert_eq!(train(&mut restored, 4..8), expected);
        assert_ne!(train(&mut forgetful, 4..8), expected);
    }
}

#[test]
fn the_weights_of_another_model_are_refused_by_name() {
    let (spaces, mut recurrent) = (choice(array(Dtype::F32, &[3])), settings(A2C));
    recurrent.model.memory = Memory::Gru;
    let weights = |settings| agent(settings, &spaces).state_dict().unwrap().read().unwrap().weights;
    let refusal = |settings, weights| agent(settings, &spaces).load_weights(&weights).unwrap_err().to_string();
    let (plain, normalized) = (settings(A2C), normalized(A2C));
    assert_eq!(refusal(&normalized, weights(&plain)), "it has no array normalizer.moments");
    assert_eq!(refusal(&plain, weights(&normalized)), "this model has no place for its array normalizer.moments");
    assert_eq!(refusal(&plain, weights(&recurrent)), "policy.weight is [2, 8] there, and [2, 64] here");
}
