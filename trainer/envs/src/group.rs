//! Many copies of one task, with time limits, episode returns and resets.

use std::ops::Range;

use rljob_core::{
    env::{Ending, Env, EnvError, Transitions},
    episodes,
    seed::{Key, Rng},
    space::Spaces,
};

/// The state of one episode of a task that has one action value.
pub trait Task: Send {
    const TIME_LIMIT: u32;

    fn spaces() -> Spaces;

    fn reset(rng: &mut Rng) -> Self;

    /// Advances by one step. Returns the reward, and whether the new state is terminal.
    fn step(&mut self, action: f32) -> (f64, bool);

    fn observation(&self) -> impl IntoIterator<Item = f64>;

    /// Appends the packed observation.
    fn observe(&self, bytes: &mut Vec<u8>) {
        self.observe_numbers(bytes);
    }

    /// Appends [`observation`](Self::observation) as f32.
    fn observe_numbers(&self, bytes: &mut Vec<u8>) {
        for value in self.observation() {
            bytes.extend_from_slice(&(value as f32).to_le_bytes());
        }
    }
}

struct Episode<T> {
    task: T,
    steps: u32,
    reward: f64,
}

impl<T: Task> Episode<T> {
    fn new(task: T) -> Self {
        Self { task, steps: 0, reward: 0. }
    }

    /// Starts the next episode, and returns the one that was running.
    fn finish(&mut self, row: usize, rng: &mut Rng) -> episodes::Episode {
        let Self { steps, reward, .. } = std::mem::replace(self, Self::new(T::reset(rng)));
        episodes::Episode { row, total: reward, length: steps.into(), ..episodes::Episode::default() }
    }
}

/// Copies of one task, each with its current episode and its random number generator.
pub struct Group<T> {
    spaces: Spaces,
    members: Vec<(Episode<T>, Rng)>,
    /// The ending of a terminal step.
    terminated: Ending,
}

impl<T: Task> Group<T> {
    pub fn new(keys: &[Key]) -> Self {
        let start = |mut rng| (Episode::new(T::reset(&mut rng)), rng);
        let members = keys.iter().map(|key| start(key.rng())).collect();
        Self { spaces: T::spaces(), members, terminated: Ending::Terminated }
    }

    /// Begins a new episode of one member from a given state.
    pub fn restart(&mut self, member: usize, task: T) {
        self.members[member].0 = Episode::new(task);
    }
}

impl<T: Task> Env for Group<T> {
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
        self.members[members].iter().for_each(|(episode, _)| episode.task.observe(observations));
    }

    fn step(&mut self, members: Range<usize>, actions: &[f32], transitions: &mut Transitions) -> Result<(), EnvError> {
        assert_eq!(members.len(), actions.len(), "one action for each environment");
        for ((episode, rng), &action) in self.members[members].iter_mut().zip(actions) {
            let (reward, terminal) = episode.task.step(action);
            episode.steps += 1;
            episode.reward += reward;
            let ending = if terminal {
                self.terminated
            } else if episode.steps == T::TIME_LIMIT {
                Ending::Truncated
            } else {
                Ending::Continues
            };
            if ending.ends() {
                if ending.has_final_observation() {
                    episode.task.observe(&mut transitions.final_observations);
                }
                transitions.episodes.push(episode.finish(transitions.rewards.len(), rng));
            }
            transitions.rewards.push(reward as f32);
            transitions.endings.push(ending);
        }
        Ok(())
    }

    fn truncate(&mut self) -> Result<Vec<episodes::Episode>, EnvError> {
        Ok(self.members.iter_mut().enumerate().map(|(row, (episode, rng))| episode.finish(row, rng)).collect())
    }
}
