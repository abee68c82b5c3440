//! Episodes that have ended, and the means that are reported of them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// A mean, kept as a sum and a count.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RunningMean {
    pub sum: f64,
    pub count: u64,
}

impl RunningMean {
    pub fn add(&mut self, other: Self) {
        *self = Self { sum: self.sum + other.sum, count: self.count.saturating_add(other.count) };
    }

    /// Returns `None` with no values, or if their sum has overflowed.
    pub fn mean(self) -> Option<f64> {
        Some(self.sum / self.count as f64).filter(|mean| mean.is_finite())
    }
}

/// One agent's episode, as it is reported. It may span several training episodes, as an Atari game spans its lives.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Episode {
    /// The row of the transitions, or the index of the unroll, in which the episode ended.
    #[serde(skip)]
    pub row: usize,
    /// The step of that unroll at which the episode ended.
    #[serde(skip)]
    pub step: u32,
    /// The agent's index in its environment.
    pub agent: u32,
    /// The return, from the rewards before any wrapper changes them.
    pub total: f64,
    /// The number of steps that this agent took.
    pub length: u64,
    /// The values of each info key, or nothing if there are no keys.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub info: Vec<RunningMean>,
    /// Whether the agent has left a game that goes on.
    #[serde(skip)]
    pub game_continues: bool,
}

/// The means over some episodes.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Means {
    pub total: Option<f64>,
    pub length: Option<f64>,
    /// The mean return of each agent, by name.
    pub agent_returns: BTreeMap<String, f64>,
    /// The mean of each info key, over all the values that the episodes have.
    pub info: BTreeMap<String, f64>,
}

impl Means {
    pub fn of<'a>(episodes: impl IntoIterator<Item = &'a Episode>, agents: &[String], info_keys: &[String]) -> Self {
        let (mut total, mut length) = (RunningMean::default(), RunningMean::default());
        let (mut by_agent, mut by_key) =
            (BTreeMap::<_, RunningMean>::new(), vec![RunningMean::default(); info_keys.len()]);
        for episode in episodes {
            let episode_return = RunningMean { sum: episode.total, count: 1 };
            total.add(episode_return);
            length.add(RunningMean { sum: episode.length as f64, count: 1 });
            agents
                .get(episode.agent as usize)
                .into_iter()
                .for_each(|name| by_agent.entry(name).or_default().add(episode_return));
            by_key.iter_mut().zip(&episode.info).for_each(|(sum, &running)| sum.add(running));
        }
        let mean = |(name, running): (&String, RunningMean)| Some((name.clone(), running.mean()?));
        Self {
            total: total.mean(),
            length: length.mean(),
            agent_returns: by_agent.into_iter().filter_map(mean).collect(),
            info: info_keys.iter().zip(by_key).filter_map(mean).collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_agent_has_its_own_mean_and_a_key_that_never_came_has_none() {
        let episode = |agent, total, length, sum, count| Episode {
            agent,
            total,
            length,
            info: vec![RunningMean { sum, count }, RunningMean::default()],
            ..Episode::default()
        };
        let episodes = [episode(0, 1., 2, 1., 1), episode(1, -1., 3, 0., 3), episode(0, 3., 4, 0., 0)];
        let means = Means::of(&episodes, &["a", "b", "c"].map(String::from), &["won", "lost"].map(String::from));
        assert_eq!((means.total, means.length), (Some(1.), Some(3.)));
        assert_eq!(means.agent_returns, [("a".into(), 2.), ("b".into(), -1.)].into());
        assert_eq!(means.info, [("won".into(), 0.25)].into());
    }
}
