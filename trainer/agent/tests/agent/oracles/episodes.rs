//! Collected unrolls as whole episodes, and the places of drawn items in them.

use rljob_core::{
    env::{Ending, count_final_observations},
    unrolls::Unrolls,
};
use rljob_replay::{STATE, WEIGHT};
use serde::Serialize;

use crate::jobs::widen;

/// An episode, or as much of one as was collected.
#[derive(Default, Serialize)]
pub struct Episode {
    /// One more than there are steps.
    observations: Vec<Vec<u8>>,
    actions: Vec<Vec<f64>>,
    rewards: Vec<f64>,
    /// The recurrent state before each step.
    states: Vec<Vec<f64>>,
    is_terminated: bool,
    is_truncated: bool,
}

/// Joins consecutive batches of the same environments.
pub fn episodes(collected: &[Unrolls]) -> Vec<Episode> {
    let mut episodes = Vec::new();
    for env in 0..collected[0].count() {
        let mut episode = Episode::default();
        for unroll in collected.iter().map(|batch| batch.slice(env..env + 1)) {
            let schema = &unroll.schema;
            let row = |all: &[u8], index| all.chunks(schema.observation_bytes).nth(index).unwrap().to_vec();
            for (step, &ending) in unroll.endings.iter().enumerate() {
                if episode.observations.is_empty() {
                    episode.observations.push(row(&unroll.observations, step));
                }
                episode.observations.push(match ending {
                    Ending::Truncated => {
                        row(&unroll.final_observations, count_final_observations(&unroll.endings[..step]))
                    }
                    _ => row(&unroll.observations, step + 1),
                });
                episode.actions.push(widen(&unroll.actions[step * schema.action_width..][..schema.action_width]));
                episode.rewards.push(unroll.rewards[step].into());
                if schema.state_size > 0 {
                    episode
                        .states
                        .push(widen(&unroll.extras.get(STATE)[step * schema.state_size..][..schema.state_size]));
                }
                (episode.is_terminated, episode.is_truncated) =
                    (ending == Ending::Terminated, ending == Ending::Truncated);
                if ending.ends() {
                    episodes.push(std::mem::take(&mut episode));
                }
            }
        }
        episodes.extend((!episode.rewards.is_empty()).then_some(episode));
    }
    episodes
}

/// Where a drawn item lies.
#[derive(Serialize)]
pub struct Place {
    episode: usize,
    /// The first step that has a loss.
    step: usize,
    /// The number of steps that have a loss, and the number of steps of burn-in before them.
    pub length: usize,
    pub burn_in: usize,
    weight: f64,
}

impl Place {
    /// Finds each item by its first trained observation, which is random and so occurs once.
    pub fn of_items(items: &Unrolls, burn_in: usize, episodes: &[Episode]) -> Vec<Self> {
        let present = |endings: &[Ending]| endings.iter().filter(|&&ending| ending != Ending::Absent).count();
        let place = |item: Unrolls| {
            let first = item.observations.chunks(item.schema.observation_bytes).nth(burn_in).unwrap();
            let find = |(index, episode): (usize, &Episode)| {
                Some((index, episode.observations[..episode.rewards.len()].iter().position(|seen| seen == first)?))
            };
            let (episode, step) = episodes.iter().enumerate().find_map(find).unwrap();
            let (burnt, trained) = item.endings.split_at(burn_in);
            let weight = item.extras.get::<f32>(WEIGHT)[0].into();
            Self { episode, step, length: present(trained), burn_in: present(burnt), weight }
        };
        (0..items.count()).map(|index| place(items.slice(index..index + 1))).collect()
    }

    /// Returns how the item's last step ended.
    pub fn ending(&self, episodes: &[Episode]) -> Ending {
        let episode = &episodes[self.episode];
        match self.step + self.length == episode.rewards.len() {
            true if episode.is_terminated => Ending::Terminated,
            true if episode.is_truncated => Ending::Truncated,
            _ => Ending::Continues,
        }
    }
}
