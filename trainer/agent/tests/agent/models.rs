//! The agents with replay take every encoder and every kind of observation.

use rljob_agent::{Agent, Backend, trial_update};
use rljob_config::settings::{Encoder, Settings};
use rljob_core::space::{Dtype, Space, Spaces};
use rljob_torch::SingleRank;
use tch::Device;

use crate::{
    collector::{batches, collected},
    jobs::*,
};

/// Returns a job for each agent with each encoder. Together their observations have every kind of space.
pub fn jobs_with_every_encoder() -> Vec<(Settings, Spaces)> {
    let flat = Space::Tuple(vec![Space::MultiDiscrete(vec![2, 3]), Space::MultiBinary(3), array(Dtype::I16, &[2, 2])]);
    let models = [
        (Encoder::Mlp, flat),
        (Encoder::NatureCnn, array(Dtype::U8, &[2, 36, 36])),
        (Encoder::ImpalaResnet, array(Dtype::U8, &[5, 5, 3])),
        (Encoder::CausalConv, array(Dtype::F32, &[6, 2])),
        (Encoder::Auto, dict([("a", array(Dtype::F64, &[32, 2])), ("b", array(Dtype::U8, &[36, 36]))])),
    ];
    let mut jobs = Vec::new();
    for algorithm in OFF_POLICY {
        for (encoder, seen) in &models {
            let mut settings = settings(algorithm.clone());
            settings.model.encoder = *encoder;
            jobs.push((settings, spaces_for(&algorithm, seen.clone())));
        }
        let action = spaces_for(&algorithm, Space::Discrete(2)).action;
        jobs.push((settings(algorithm), Spaces::new(Space::Discrete(5), action)));
    }
    jobs
}

#[test]
fn every_array_of_every_model_is_trained_alike_with_and_without_kernels() {
    for (settings, spaces) in jobs_with_every_encoder() {
        let (settings, name) = (plain_descent(settings.clone()), settings.algorithm.name());
        let (observed, batches) = (collected(&settings, &spaces, 1), batches(&settings, &spaces, 2));
        let first = agent(&settings, &spaces);
        let [kernel, autograd] = [Backend::new, Backend::without_kernels].map(|backend| {
            let mut agent = Agent::uninitialized(&settings, &spaces, backend(Device::Cpu)).unwrap();
            agent.load_state_dict(&state(&first)).unwrap();
            agent.observe(&observed[0], &mut SingleRank).unwrap();
            for (update, batch) in batches.iter().enumerate() {
                agent.update(batch, 0, counters(&settings, update), &mut SingleRank).unwrap();
            }
            agent
        });
        for ((array, before), (_, after)) in
            first.named_parameters().unwrap().iter().zip(kernel.named_parameters().unwrap())
        {
            assert!(!before.equal(&after), "{name} does not train {array} on {spaces}");
        }
        let [first, kernel, autograd] = [&first, &kernel, &autograd].map(parameters);
        let (error, change) = (distance(&kernel, &autograd), distance(&first, &autograd));
        assert!(error < 1e-4 * change, "{name} on {spaces}: an error of {error} in a change of {change}");
        trial_update(&settings, &spaces, Device::Cpu, 3, 2).unwrap();
    }
}
