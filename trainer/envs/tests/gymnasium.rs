//! Compares whole episodes of the native tasks with episodes that `fixtures/record.py` recorded from Gymnasium.

use std::collections::HashMap;

use rljob_core::{
    env::{Ending, Env, Transitions},
    seed::Key,
    space::Space,
};
use rljob_envs::{Acrobot, CartPole, CartPoleNoVelocity, Group, Pendulum, Task};
use serde::Deserialize;

#[derive(Deserialize)]
struct Fixture {
    tasks: HashMap<String, Recorded>,
}

#[derive(Deserialize)]
struct Recorded {
    high: Vec<Option<f64>>,
    episodes: Vec<Episode>,
}

#[derive(Deserialize)]
struct Episode {
    start: Vec<f64>,
    steps: Vec<(f32, f64, Vec<f64>)>,
    terminated: bool,
}

/// Replays a task that shows every `stride`th of the recorded values, and returns how its episodes ended.
fn replay<T: Task, const N: usize>(id: &str, stride: usize, start: fn([f64; N]) -> T) -> Vec<Ending> {
    let fixture: Fixture = serde_json::from_str(include_str!("fixtures/gymnasium.json")).unwrap();
    let recorded = &fixture.tasks[id];
    let mut group = Group::<T>::new(&[Key(0), Key(1)]);
    let Space::Box { high, .. } = &group.spaces().observation else { panic!("not a box") };
    let expected = recorded.high.iter().step_by(stride).map(|bound| bound.unwrap_or(f64::INFINITY) as f32);
    assert!(high.iter().map(|&bound| bound as f32).eq(expected));

    let play = |episode: &Episode| {
        group.restart(1, start(episode.start.clone().try_into().unwrap()));
        let mut all = Transitions::default();
        for (index, (action, reward, expected)) in episode.steps.iter().enumerate() {
            assert!(all.returns().is_empty(), "ended early, before step {index}");
            group.step(1..2, &[*action], &mut all).unwrap();
            assert!((f64::from(all.rewards[index]) - reward).abs() < 1e-5, "reward {index}");
            let mut seen = all.final_observations.clone();
            match all.endings[index] {
                Ending::Continues => group.observe(1..2, &mut seen),
                Ending::Truncated => {}
                Ending::Terminated => continue,
                Ending::Absent | Ending::Pending | Ending::TerminatedObserved => {
                    panic!("a native environment has one agent")
                }
            }
            let seen: Vec<f32> = bytemuck::pod_collect_to_vec(&seen);
            assert_eq!(seen.len(), expected.len() / stride);
            for (&got, want) in seen.iter().zip(expected.iter().step_by(stride)) {
                assert!((f64::from(got) - want).abs() < 1e-5, "step {index}: {seen:?} against {expected:?}");
            }
        }
        assert!((all.returns()[0] - episode.steps.iter().map(|step| step.1).sum::<f64>()).abs() < 1e-3);
        let ending = all.endings[all.endings.len() - 1];
        assert_eq!(ending == Ending::Terminated, episode.terminated);
        ending
    };
    recorded.episodes.iter().map(play).collect()
}

#[test]
fn cartpole_matches_with_and_without_velocities() {
    let endings = [Ending::Terminated, Ending::Truncated, Ending::Terminated];
    assert_eq!(replay("CartPole-v1", 1, CartPole), endings);
    assert_eq!(replay("CartPole-v1", 2, |state| CartPoleNoVelocity(CartPole(state))), endings);
}

#[test]
fn acrobot_matches() {
    assert_eq!(replay("Acrobot-v1", 1, Acrobot), [Ending::Truncated, Ending::Terminated]);
}

#[test]
fn pendulum_matches() {
    assert_eq!(replay("Pendulum-v1", 1, Pendulum), [Ending::Truncated; 2]);
}

#[test]
fn an_environment_starts_from_its_own_key_and_is_reset_as_its_episode_ends() {
    let observe = |env: &dyn Env| {
        let mut bytes = Vec::new();
        env.observe(0..3, &mut bytes);
        bytemuck::pod_collect_to_vec::<u8, [f32; 4]>(&bytes)
    };
    let mut env = rljob_envs::make("CartPole-v1", &[Key(1), Key(2), Key(1)]).unwrap();
    let first = observe(&*env);
    assert!(first[0] == first[2] && first[0] != first[1]);

    let mut transitions = Transitions::default();
    while transitions.returns().is_empty() {
        env.step(0..1, &[1.], &mut transitions).unwrap();
    }
    let next = observe(&*env);
    assert!(next[0] != first[0] && next[0].iter().all(|value| value.abs() <= 0.05));
    assert_eq!(next[1..], first[1..]);
}
