//! R2D2's burn-in, and the TD errors from which new sequences get their first priorities.

use rljob_config::settings::Memory;
use rljob_core::{env::Ending, space::Dtype, unrolls::Unrolls};
use rljob_torch::SingleRank;

use crate::{
    collector::{Collector, Task, batches, pack},
    jobs::*,
    replay::Replay,
};

/// The settings of [`R2D2`].
const BURN_IN: usize = 3;
const N_STEPS: usize = 2;

#[test]
fn the_burn_in_changes_the_state_and_gets_no_gradient() {
    let (mut settings, spaces) = (settings(R2D2), choice(array(Dtype::F32, &[2])));
    // Episodes are short, so only some items have a burn-in.
    settings.training.batch_size = 160;
    let batch = batches(&settings, &spaces, 1).remove(0);
    // The first value of an observation is 1 at these steps of each item, and 0 at the others.
    let update = |signal: std::ops::Range<usize>| {
        let mut batch = batch.clone();
        for (at, observation) in batch.observations.chunks_mut(8).enumerate() {
            let is_on = signal.contains(&(at % (batch.schema.length + 1)));
            observation[..4].copy_from_slice(&pack(Dtype::F32, [is_on.into()]));
        }
        let mut agent = agent(&settings, &spaces);
        let (_, first_layer) = agent.named_parameters().unwrap().remove(0);
        let before = first_layer.select(1, 0).copy();
        let errors = agent.update(&batch, 0, counters(&settings, 0), &mut SingleRank).unwrap().errors;
        let errors: Vec<_> = widen(&errors).into_iter().filter(|error| !error.is_nan()).collect();
        (errors, !first_layer.select(1, 0).equal(&before))
    };
    let (without, in_burn_in, in_trained_step) = (update(0..0), update(0..BURN_IN), update(BURN_IN..BURN_IN + 1));
    assert!(distance(&in_burn_in.0, &without.0) > 1e-4, "the burn-in does not reach the trained steps");
    assert_eq!((in_burn_in.1, in_trained_step.1), (false, true), "whether the weights that read the value moved");
}

/// Returns the step of `unrolls` that has this observation.
fn find_step(unrolls: &Unrolls, observation: &[u8]) -> Option<usize> {
    let observations: Vec<_> = unrolls.observations.chunks(observation.len()).collect();
    (0..unrolls.steps()).find(|step| observations[step + step / unrolls.schema.length] == observation)
}

/// The weights do not move here, so the target network and the policy equal the online network.
#[test]
fn the_first_errors_are_those_of_an_update_wherever_the_policy_valued_the_bootstrap() {
    for memory in [Memory::Lstm, Memory::Gru] {
        let (mut settings, spaces) = (settings(R2D2), spaces_for(&R2D2, array(Dtype::F32, &[4])));
        (settings.model.memory, settings.training.learning_rate) = (memory, constant(0.));
        (settings.training.reward_clip, settings.training.reward_scale) = (Some(2.), 1.5);
        settings.training.batch_size = 160;
        let (mut agent, mut collector) = (agent(&settings, &spaces), Collector::new(Task::noise(&spaces), &settings));
        let mut replay = Replay::new(&settings, &spaces, &agent);
        let [earlier, unrolls] = [(); 2].map(|()| collector.collect(&agent));
        [&earlier, &unrolls].into_iter().for_each(|unrolls| replay.insert(unrolls));
        let first_errors = agent.observe(&unrolls, &mut SingleRank).unwrap();

        let items = replay.draw();
        let errors = agent.update(&items, 0, counters(&settings, 0), &mut SingleRank).unwrap().errors;
        let (mut compared, mut unknown) = (0, 0);
        for (index, errors) in errors.chunks(items.schema.length).enumerate() {
            let item = items.slice(index..index + 1);
            let observation = item.observations.chunks(item.schema.observation_bytes).nth(BURN_IN).unwrap();
            let Some(start) = find_step(&unrolls, observation) else { continue };
            let errors: Vec<_> = errors.iter().filter(|error| !error.is_nan()).collect();
            let is_terminated = item.endings.contains(&Ending::Terminated);
            for (step, &error) in errors.iter().enumerate() {
                let first = first_errors[start + step];
                if is_terminated || step + N_STEPS < errors.len() {
                    assert!((first - error).abs() < 1e-6, "{first} against {error}");
                    compared += 1;
                } else {
                    assert_eq!(first.is_nan(), step + 1 == errors.len());
                    unknown += usize::from(first.is_nan());
                }
            }
        }
        assert!(compared >= 10 && unknown >= 5, "{compared} errors were compared, and {unknown} were unknown");
    }
}
