//! The small all-reduces through which ranks decide together.

use rljob_config::outcome::RETURN_WINDOW;
use rljob_core::episodes::{Episode, RunningMean};
use rljob_torch::{Collective, CollectiveError};

use super::{progress::Times, stop::Limit};
use crate::feed::Batch;

/// One rank's say before an update, or all ranks' together.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Ballot {
    /// Ranks that have no batch yet. The update waits until there are none.
    pub unready: usize,
    pub stop: Option<Limit>,
    /// `stop.envSteps`, which only rank 0 gives, so that all ranks' schedules move at the same update.
    pub step_limit: Option<u64>,
    /// Since the last vote.
    pub times: Times,
    /// The rest describes the batch.
    pub steps: u64,
    pub total_lag: u64,
    pub episodes: u64,
    /// The last of them, in order of time.
    pub latest: Vec<Episode>,
}

/// A ballot carries this many episodes in all. With many ranks, each then sends its last few as a sample.
const RETURN_SLOTS: usize = 1600;

impl Ballot {
    /// That of a rank that holds this batch, after so many updates.
    pub fn on(batch: Option<&Batch>, updates: u64) -> Self {
        let Some(batch) = batch else { return Self { unready: 1, ..Self::default() } };
        let (latest, (steps, total_lag)) = (batch.episodes(), batch.steps_and_lag(updates));
        Self { steps, total_lag, episodes: latest.len() as u64, latest, ..Self::default() }
    }

    /// Every rank gets the same result.
    pub fn count(self, info_keys: usize, ranks: &mut dyn Collective) -> Result<Self, CollectiveError> {
        if ranks.size() == 1 {
            return Ok(self);
        }
        let mut values = vec![self.unready as f64, self.total_lag as f64, self.episodes as f64, self.steps as f64];
        values.push(self.step_limit.unwrap_or(0) as f64);
        values.extend(Limit::ALL.map(|limit| f64::from(self.stop == Some(limit))));
        values.extend(self.times.to_array());
        let (head, quota) = (values.len(), (RETURN_SLOTS / ranks.size()).clamp(2, RETURN_WINDOW));
        let (latest, width) = (&self.latest[self.latest.len().saturating_sub(quota)..], EPISODE_FIELDS + 2 * info_keys);
        let share = 1 + quota * width;
        values.resize(head + ranks.size() * share, 0.);
        let own = &mut values[head + ranks.rank() * share..];
        own[0] = latest.len() as f64;
        own[1..].chunks_mut(width).zip(latest).for_each(|(slot, episode)| write(episode, slot));

        ranks.sum(&mut values)?;

        let (stops, times) = values[5..head].split_at(Limit::ALL.len());
        let slots = values[head..].chunks(share).flat_map(|own| own[1..].chunks(width).take(own[0] as usize));
        let mut latest: Vec<_> = slots.map(read).collect();
        latest.sort_by_key(|episode| episode.step);
        Ok(Self {
            unready: values[0] as usize,
            total_lag: values[1] as u64,
            episodes: values[2] as u64,
            steps: values[3] as u64,
            step_limit: Some(values[4] as u64).filter(|&limit| limit > 0),
            stop: Limit::ALL.into_iter().zip(stops).find(|(_, votes)| **votes > 0.).map(|(limit, _)| limit),
            times: Times::from_array(std::array::from_fn(|index| times[index])),
            latest,
        })
    }
}

/// An episode's numbers, before the two of each info key.
const EPISODE_FIELDS: usize = 4;

fn write(episode: &Episode, slot: &mut [f64]) {
    let fields: [f64; EPISODE_FIELDS] =
        [episode.step.into(), episode.agent.into(), episode.total, episode.length as f64];
    let tallies = episode.info.iter().flat_map(|tally| [tally.sum, tally.count as f64]);
    slot.iter_mut().zip(fields.into_iter().chain(tallies)).for_each(|(place, value)| *place = value);
}

fn read(slot: &[f64]) -> Episode {
    let info =
        slot[EPISODE_FIELDS..].as_chunks().0.iter().map(|&[sum, count]| RunningMean { sum, count: count as u64 });
    let (step, agent, total, length) = (slot[0] as u32, slot[1] as u32, slot[2], slot[3] as u64);
    Episode { step, agent, total, length, info: info.collect(), ..Episode::default() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn all_ranks_hear_of_one_rank_that_is_unready_or_wants_to_stop_and_of_every_episode() {
        let times = Times::from_array([1., 2., 3., 4., 5.]);
        let [first, second, third] = [(0, -1.), (1, 7.), (2, 0.)].map(|(step, total)| Episode {
            step,
            agent: step,
            total,
            length: 9,
            info: vec![RunningMean { sum: total, count: 2 }],
            ..Episode::default()
        });
        let ballots = [
            Ballot {
                steps: 8,
                total_lag: 5,
                episodes: 2,
                latest: vec![first.clone(), third.clone()],
                times,
                ..Ballot::default()
            },
            Ballot { unready: 1, stop: Some(Limit::Seconds), step_limit: Some(99), ..Ballot::default() },
            Ballot { steps: 3, total_lag: 2, episodes: 1, latest: vec![second.clone()], ..Ballot::default() },
        ];
        let (stop, latest) = (Some(Limit::Seconds), vec![first, second, third]);
        let expected =
            &Ballot { unready: 1, stop, step_limit: Some(99), times, steps: 11, total_lag: 7, episodes: 3, latest };
        std::thread::scope(|scope| {
            for (mut group, ballot) in rljob_torch::loopback(3).into_iter().zip(ballots) {
                scope.spawn(move || {
                    assert_eq!(&ballot.count(1, &mut group).unwrap(), expected);
                    group.part();
                });
            }
        });
    }
}
