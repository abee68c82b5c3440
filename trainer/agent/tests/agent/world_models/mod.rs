//! Dreamer and Director.

mod oracle;

use rljob_agent::{Agent, Backend, policy};
use rljob_core::{
    context::StepContext,
    env::Ending,
    policy::PolicyInput,
    seed::Key,
    space::{ACTION_MASK, Dtype, Space, Spaces},
};
use rljob_torch::SingleRank;
use tch::{Device, Kind};

use crate::{
    collector::{batches, collected},
    exporting::acts_as_the_greedy_policy,
    jobs::*,
    ranks::same_from_replay_on_any_ranks,
};

/// Neither side is a multiple of the 16 by which the encoder shrinks it.
const IMAGE: [usize; 3] = [20, 17, 3];

/// Returns spaces with every kind of action, a mask, an image and a vector.
fn everything() -> Spaces {
    let observation = dict([
        (ACTION_MASK, Space::MultiBinary(7)),
        ("mode", Space::Discrete(3)),
        ("picture", array(Dtype::U8, &IMAGE)),
        ("seen", array(Dtype::F32, &[4])),
    ]);
    Spaces::new(observation, mixed(Space::Discrete(2)).action)
}

#[test]
fn any_ranks_and_micro_batches_give_the_same_weights_and_statistics() {
    for mut settings in [DREAMER, DIRECTOR].map(settings) {
        settings.training.learning_rate = constant(0.01);
        // A critic's outermost bins stand for 5e8, which magnifies rounding while its distribution is still flat.
        same_from_replay_on_any_ranks(settings, &everything(), Kind::Double, 1e-6);
    }
}

#[test]
fn the_greedy_graph_acts_as_the_greedy_policy() {
    for algorithm in [DREAMER, DIRECTOR] {
        for spaces in [everything(), choice(array(Dtype::F32, &[3]))] {
            acts_as_the_greedy_policy(settings(algorithm.clone()), &spaces);
        }
    }
}

#[test]
fn a_batch_that_is_not_finite_changes_nothing() {
    for settings in [DREAMER, DIRECTOR].map(settings) {
        let spaces = choice(array(Dtype::F32, &[3]));
        let (mut agent, mut batch) = (agent(&settings, &spaces), batches(&settings, &spaces, 1).remove(0));
        let before = state(&agent);
        batch.observations[..4].copy_from_slice(&f32::NAN.to_le_bytes());
        let skipped = agent.update(&batch, 0, counters(&settings, 0), &mut SingleRank).unwrap().skipped;
        assert!(skipped.unwrap().contains("is not finite") && state(&agent) == before);
    }
}

#[test]
fn the_manager_keeps_each_goal_for_its_steps() {
    let (settings, spaces) = (settings(DIRECTOR), choice(array(Dtype::F32, &[1])));
    let mut policy = policy(&settings, &spaces, Device::Cpu).unwrap();
    policy.load(&agent(&settings, &spaces).weights().unwrap()).unwrap();
    let (mut state, context) = (vec![0.; policy.schema().state_size], StepContext::after_reset(0..1, 1));
    let codes = (0..7).map(|step| {
        policy.act(PolicyInput { observations: &[0; 4], context: &context, keys: &[Key(step)] }, &mut state).unwrap();
        state[state.len() - 9..][..8].to_vec()
    });
    let changes: Vec<_> = codes.collect::<Vec<_>>().windows(2).map(|pair| pair[0] != pair[1]).collect();
    assert_eq!(changes, [false, true, false, true, false, true]);
}

#[test]
fn a_picture_has_the_real_frames_of_unrolls_that_lie_in_one_episode() {
    let (settings, spaces) = (settings(DIRECTOR), choice(array(Dtype::U8, &IMAGE)));
    let mut unrolls = collected(&settings, &spaces, 1).remove(0).slice(0..3);
    unrolls.endings.fill(Ending::Continues);
    (unrolls.endings[1], unrolls.final_observations) = (Ending::Terminated, Vec::new());
    let illustration = agent(&settings, &spaces).illustrate(&unrolls, true).unwrap();
    assert_eq!(illustration.pictures.iter().map(|picture| picture.name).collect::<Vec<_>>(), ["predictions", "goals"]);

    let ([height, width, _], frames) = (IMAGE, unrolls.observations.chunks(IMAGE.iter().product()).collect::<Vec<_>>());
    for picture in &illustration.pictures {
        assert_eq!([picture.height, picture.width].map(|side| side as usize), [4 * (height + 1), 5 * (width + 1)]);
        // The top line of the last frame of the third unroll.
        let start = 3 * (2 * (height + 1) * picture.width as usize + 4 * (width + 1));
        assert_eq!(picture.rgb[start..][..3 * width], frames[14][..3 * width]);
    }
    let error = |first: &[u8], last: &[u8]| -> f64 {
        first.iter().zip(last).map(|(&a, &b)| ((f64::from(a) - f64::from(b)) / 255.).powi(2)).sum()
    };
    let expected = (error(frames[5], frames[9]) + error(frames[10], frames[14])) / 2.;
    assert!(
        illustration.metrics[1].0 == "charts/repetition_error" && (illustration.metrics[1].1 - expected).abs() < 1e-3
    );
}

#[test]
fn the_published_sizes_have_about_as_many_parameters_as_their_names_say() {
    let spaces = Spaces::new(array(Dtype::U8, &[64, 64, 3]), Space::Discrete(18));
    for (size, millions) in [("1m", 1.), ("12m", 12.), ("50m", 50.)] {
        let settings = changed(&settings(DREAMER), &[("/algorithm/dreamer/size", size.into())]);
        let count = Agent::uninitialized(&settings, &spaces, Backend::new(Device::Cpu)).unwrap().parameter_count();
        println!("{size}: {count}");
        assert!((0.65..1.1).contains(&(count as f64 / 1e6 / millions)), "{size} has {count}");
    }
}

#[test]
fn only_large_arrays_of_bytes_are_images_and_other_values_keep_their_scale() {
    let observation = dict([
        ("depth", array(Dtype::F32, &[16, 16, 1])),
        ("grid", array(Dtype::U8, &[7, 7, 3])),
        ("picture", array(Dtype::U8, &[16, 16, 3])),
    ]);
    let (settings, spaces) = (settings(DREAMER), choice(observation));
    let agent = agent(&settings, &spaces);
    assert_eq!(state(&agent).weights["encoder.1.0.weight"].shape, [64, 16 * 16 + 7 * 7 * 3]);

    // Only one cell of the grid changes, from 0 to 5. The image is dim.
    let mut unrolls = collected(&settings, &spaces, 1).remove(0).slice(0..1);
    (unrolls.endings, unrolls.final_observations) = (vec![Ending::Continues; 4], Vec::new());
    unrolls.observations.fill(0);
    for observation in unrolls.observations.chunks_mut(spaces.observation.bytes()) {
        *observation.last_mut().unwrap() = 3;
    }
    unrolls.observations[4 * 16 * 16] = 5;
    let repetition_error = agent.illustrate(&unrolls, false).unwrap().metrics[1].1;
    assert!((repetition_error - 6f64.ln().powi(2)).abs() < 1e-5, "{repetition_error}");
    assert!(agent.warnings(&unrolls)[0].message.contains("true upper bound"));
}
