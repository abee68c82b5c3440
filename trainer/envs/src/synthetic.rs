//! An environment that imitates any other's step time, observation size and crash rate.
//!
//! Each observation is filled with a cue, and the action that equals the cue earns 1.

use std::{collections::VecDeque, ops::Range, thread, time::Duration};

use rljob_core::{
    env::{Ending, Env, EnvError, Transitions},
    episodes::Episode,
    seed::{Key, Rng},
    space::{Dtype, Space, Spaces},
};
use serde::Deserialize;
use serde_json::{Map, Value};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
struct Options {
    step_millis: f64,
    observation_shape: Vec<usize>,
    crash_rate: f64,
    actions: usize,
    episode_steps: u32,
    stacks_frames: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            step_millis: 0.,
            observation_shape: vec![4],
            crash_rate: 0.,
            actions: 2,
            episode_steps: 100,
            stacks_frames: false,
        }
    }
}

struct Member {
    rng: Rng,
    cue: usize,
    /// With `stacksFrames`, the cues of the older frames, from the oldest.
    earlier_cues: VecDeque<usize>,
    steps: u32,
    reward: f64,
}

pub struct Synthetic {
    options: Options,
    spaces: Spaces,
    /// The observation for each cue.
    observations: Vec<Vec<u8>>,
    members: Vec<Member>,
    /// The ending of a terminal step.
    terminated: Ending,
}

impl Synthetic {
    pub fn new(kwargs: Map<String, Value>, keys: &[Key]) -> Result<Self, String> {
        let options: Options =
            serde_path_to_error::deserialize(Value::Object(kwargs)).map_err(|error| error.to_string())?;
        for (name, value, min, max) in [
            ("stepMillis", options.step_millis, 0., 1e6),
            ("crashRate", options.crash_rate, 0., 1.),
            ("actions", options.actions as f64, 2., 64.),
            ("episodeSteps", options.episode_steps.into(), 1., 1e9),
        ] {
            if !(min..=max).contains(&value) {
                return Err(format!("{name} is {value}; use a value from {min} to {max}"));
            }
        }
        let (shape, is_image) = (options.observation_shape.clone(), options.observation_shape.len() == 3);
        let (dtype, high) = if is_image { (Dtype::U8, 255.) } else { (Dtype::F32, 1.) };
        let observation = Space::Box { dtype, shape, low: vec![0.], high: vec![high] };
        observation.check().map_err(|problem| format!("observationShape: {problem}"))?;
        let filled = |cue: usize| {
            let level = high * cue as f64 / (options.actions - 1) as f64;
            let element = if is_image { vec![level as u8] } else { (level as f32).to_le_bytes().into() };
            element.repeat(observation.bytes() / element.len())
        };
        let observations = (0..options.actions).map(filled).collect();
        let older_frames = match options.observation_shape[..] {
            _ if !options.stacks_frames => 0,
            [frames, _, ..] => frames - 1,
            _ => return Err("stacksFrames needs an observationShape of [frames, ...]".into()),
        };
        let members = keys
            .iter()
            .map(|key| Member {
                rng: key.rng(),
                cue: 0,
                earlier_cues: vec![0; older_frames].into(),
                steps: 0,
                reward: 0.,
            })
            .collect();
        Ok(Self {
            spaces: Spaces::new(observation, Space::Discrete(options.actions)),
            observations,
            members,
            options,
            terminated: Ending::Terminated,
        })
    }
}

impl Env for Synthetic {
    fn spaces(&self) -> &Spaces {
        &self.spaces
    }

    fn count(&self) -> usize {
        self.members.len()
    }

    fn keep_terminal_observations(&mut self) {
        self.terminated = Ending::TerminatedObserved;
    }

    fn observe(&self, members: Range<usize>, observations: &mut Vec<u8>) {
        self.members[members].iter().for_each(|member| member.observe(&self.observations, observations));
    }

    fn step(&mut self, members: Range<usize>, actions: &[f32], transitions: &mut Transitions) -> Result<(), EnvError> {
        thread::sleep(Duration::from_secs_f64(self.options.step_millis / 1e3 * members.len() as f64));
        for (member, &action) in self.members[members].iter_mut().zip(actions) {
            // The panic ends the actor, as a bug in a real simulator would.
            assert!(member.rng.uniform() >= self.options.crash_rate, "Synthetic-v0 crashed, as its crashRate asks");
            let reward = f32::from(action as usize == member.cue);
            member.earlier_cues.push_back(member.cue);
            member.earlier_cues.pop_front();
            member.cue = member.rng.bits() as usize % self.options.actions;
            member.steps += 1;
            member.reward += f64::from(reward);
            let ends = member.steps == self.options.episode_steps;
            if ends {
                if self.terminated.has_final_observation() {
                    member.observe(&self.observations, &mut transitions.final_observations);
                }
                transitions.episodes.push(member.finish(transitions.rewards.len()));
            }
            transitions.rewards.push(reward);
            transitions.endings.push(if ends { self.terminated } else { Ending::Continues });
        }
        Ok(())
    }

    fn truncate(&mut self) -> Result<Vec<Episode>, EnvError> {
        Ok(self.members.iter_mut().enumerate().map(|(row, member)| member.finish(row)).collect())
    }
}

impl Member {
    /// Appends its observation. `filled` has an observation that is filled with each cue.
    fn observe(&self, filled: &[Vec<u8>], observations: &mut Vec<u8>) {
        let frame_bytes = filled[0].len() / (self.earlier_cues.len() + 1);
        let cues = self.earlier_cues.iter().chain([&self.cue]);
        cues.for_each(|&cue| observations.extend_from_slice(&filled[cue][..frame_bytes]));
    }

    fn finish(&mut self, row: usize) -> Episode {
        let total = std::mem::take(&mut self.reward);
        let length = std::mem::take(&mut self.steps).into();
        Episode { row, total, length, ..Episode::default() }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use serde_json::json;

    use super::*;

    fn make(kwargs: Value) -> Result<Synthetic, String> {
        Synthetic::new(serde_json::from_value(kwargs).unwrap(), &[Key(1), Key(2)])
    }

    #[test]
    fn following_the_cue_earns_the_whole_return_and_each_step_sleeps() {
        let kwargs = json!({"observationShape": [4, 8, 8], "episodeSteps": 10, "stepMillis": 1});
        let (mut env, mut transitions, start) = (make(kwargs).unwrap(), Transitions::default(), Instant::now());
        for _ in 0..10 {
            let mut frames = Vec::new();
            env.observe(0..2, &mut frames);
            env.step(0..2, &[frames[0], frames[511]].map(|pixel| f32::from(pixel / 255)), &mut transitions).unwrap();
        }
        assert!(transitions.returns() == [10., 10.] && start.elapsed() >= Duration::from_millis(20));
    }

    #[test]
    fn a_bad_argument_is_named() {
        for (kwargs, words) in [
            (json!({"stepMilis": 1}), "expected one of `stepMillis`"),
            (json!({"stepMillis": "slow"}), "stepMillis: invalid type"),
            (json!({"stacksFrames": true}), "stacksFrames needs an observationShape of [frames, ...]"),
            (json!({"crashRate": 2}), "crashRate is 2; use a value from 0 to 1"),
            (json!({"observationShape": [0]}), "observationShape: "),
            (json!({"observationShape": [1u64 << 40, 1u64 << 40]}), "observationShape: "),
        ] {
            assert!(make(kwargs).is_err_and(|problem| problem.contains(words)), "{words}");
        }
    }
}
