//! The small all-reduce through which the ranks decide together whether to update, wait or stop.

use std::time::Duration;

use rljob_config::outcome::RETURN_WINDOW;
use rljob_core::episodes::{Episode, RunningMean};
use rljob_replay::ShardSummary;
use rljob_torch::{Collective, CollectiveError};

use super::{stage_times::StageTimes, stop::StopReason};
use crate::{batch::Batch, context::RankContext, error::LearnerError, replay::StorageFaults};

/// How long a rank waits for data or for the storage between two calls of [`sync_step`].
pub const SYNC_INTERVAL: Duration = Duration::from_millis(250);

/// The all-reduce has room for this many episodes in total. With many ranks, each sends its last few as a sample.
const EPISODE_SLOTS: usize = 1600;
/// The number of values that encode an episode, not counting the two for each info key.
const EPISODE_FIELDS: usize = 4;

/// The number of values before the episodes in a rank's section: its shard's summary and their count.
const SECTION_HEADER: usize = 4;

/// Combines the `local` status of every rank, and returns the same result on all of them. Fails if this learner has
/// been replaced or asked to shut down, or if the generation has ended.
///
/// All ranks must call it the same number of times. A rank that is waiting for anything else must keep calling it
/// about every [`SYNC_INTERVAL`].
pub fn sync_step(
    context: &RankContext,
    ranks: &mut dyn Collective,
    local: StepStatus,
) -> Result<StepStatus, LearnerError> {
    context.status.ensure_active()?;
    // A rank that is alone has no collective operation that could fail.
    if context.status.participant().generation().is_none() {
        return Err(LearnerError::generation_ended());
    }
    context.status.set_busy(true);
    let step = local.all_reduce(context.settings().environment.info_keys().len(), ranks)?;
    step.replay_faults.warn(&context.status);
    Ok(step)
}

/// Makes a [`sync_step`] that carries only readiness. Returns true if every rank passed `ready`.
pub fn all_ready(context: &RankContext, ranks: &mut dyn Collective, ready: bool) -> Result<bool, LearnerError> {
    let local = StepStatus { unready_ranks: (!ready).into(), ..StepStatus::default() };
    Ok(sync_step(context, ranks, local)?.unready_ranks == 0)
}

/// Readiness, stop reason and batch statistics, all-reduced before each update.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct StepStatus {
    /// The number of ranks that have no batch yet. The update waits until this is 0.
    pub unready_ranks: usize,
    /// The number of ranks that have been asked to leave, and are handing over their replay.
    pub departing_ranks: usize,
    pub stop: Option<StopReason>,
    /// The value of `stop.envSteps`. Only rank 0 sets it, so that all ranks' schedules change at the same update.
    pub step_limit: Option<u64>,
    /// The time spent in each stage since the previous [`sync_step`].
    pub times: StageTimes,
    /// The number of environment steps that count as collected with this update.
    pub steps: u64,
    /// The sum of the policy lags of the batch's steps.
    pub total_lag: u64,
    /// The number of episodes that ended in the collected steps.
    pub episodes: u64,
    /// The last episodes that ended in the collected steps, in order of time.
    pub latest_episodes: Vec<Episode>,
    /// The summary of each rank's shard of replay, or nothing.
    pub shards: Vec<ShardSummary>,
    pub replay_faults: StorageFaults,
}

impl StepStatus {
    /// Returns the status of a rank that has made `updates` updates and holds `batch`.
    pub fn for_batch(batch: Option<&Batch>, updates: u64) -> Self {
        let Some(batch) = batch else { return Self { unready_ranks: 1, ..Self::default() } };
        let latest_episodes = batch.episodes();
        let (steps, total_lag) = (batch.collected.steps, batch.total_lag(updates));
        Self { steps, total_lag, episodes: latest_episodes.len() as u64, latest_episodes, ..Self::default() }
    }

    /// Sums one buffer over all ranks. The buffer begins with a header of values that add up. One section for each
    /// rank follows, with its shard's summary, a count and then that many episodes. A rank leaves the other ranks' sections zero, so the
    /// sum gathers the episodes.
    fn all_reduce(self, info_keys: usize, ranks: &mut dyn Collective) -> Result<Self, CollectiveError> {
        if ranks.size() == 1 {
            return Ok(self);
        }
        let mut values = self.encode_header();
        let header_len = values.len();
        let max_episodes = (EPISODE_SLOTS / ranks.size()).clamp(2, RETURN_WINDOW);
        let episode_len = EPISODE_FIELDS + 2 * info_keys;
        let section_len = SECTION_HEADER + max_episodes * episode_len;
        values.resize(header_len + ranks.size() * section_len, 0.);

        let episodes = &self.latest_episodes[self.latest_episodes.len().saturating_sub(max_episodes)..];
        let section = &mut values[header_len + ranks.rank() * section_len..];
        let ShardSummary { steps, mass, max_priority } = self.shards.first().copied().unwrap_or_default();
        section[..SECTION_HEADER].copy_from_slice(&[steps as f64, mass, max_priority, episodes.len() as f64]);
        for (slot, episode) in section[SECTION_HEADER..].chunks_mut(episode_len).zip(episodes) {
            encode_episode(episode, slot);
        }

        ranks.sum(&mut values)?;

        let (header, sections) = values.split_at(header_len);
        let (mut latest_episodes, mut shards) = (Vec::new(), Vec::new());
        for section in sections.chunks(section_len) {
            let (&[steps, mass, max_priority, count], episodes) = section.split_first_chunk().expect("it has a header");
            shards.extend(self.shards.first().map(|_| ShardSummary { steps: steps as u64, mass, max_priority }));
            latest_episodes.extend(episodes.chunks(episode_len).take(count as usize).map(decode_episode));
        }
        latest_episodes.sort_by_key(|episode| episode.step);
        Ok(Self { latest_episodes, shards, ..Self::decode_header(header) })
    }

    fn encode_header(&self) -> Vec<f64> {
        let mut header = vec![
            self.unready_ranks as f64,
            self.total_lag as f64,
            self.episodes as f64,
            self.steps as f64,
            self.step_limit.unwrap_or(0) as f64,
            self.replay_faults.damaged_files as f64,
            self.replay_faults.failed_saves as f64,
            self.departing_ranks as f64,
        ];
        header.extend(StopReason::ALL.map(|reason| f64::from(self.stop == Some(reason))));
        header.extend(self.times.to_array());
        header
    }

    fn decode_header(header: &[f64]) -> Self {
        let (stop_counts, times) = header[8..].split_at(StopReason::ALL.len());
        Self {
            unready_ranks: header[0] as usize,
            departing_ranks: header[7] as usize,
            total_lag: header[1] as u64,
            episodes: header[2] as u64,
            steps: header[3] as u64,
            step_limit: Some(header[4] as u64).filter(|&limit| limit > 0),
            replay_faults: StorageFaults { damaged_files: header[5] as u64, failed_saves: header[6] as u64 },
            stop: stop_counts.iter().position(|&count| count > 0.).map(|index| StopReason::ALL[index]),
            times: StageTimes::from_array(std::array::from_fn(|stage| times[stage])),
            ..Self::default()
        }
    }
}

fn encode_episode(episode: &Episode, slot: &mut [f64]) {
    let fields: [f64; EPISODE_FIELDS] =
        [episode.step.into(), episode.agent.into(), episode.total, episode.length as f64];
    let info = episode.info.iter().flat_map(|mean| [mean.sum, mean.count as f64]);
    for (target, value) in slot.iter_mut().zip(fields.into_iter().chain(info)) {
        *target = value;
    }
}

fn decode_episode(slot: &[f64]) -> Episode {
    let (info, _) = slot[EPISODE_FIELDS..].as_chunks();
    Episode {
        step: slot[0] as u32,
        agent: slot[1] as u32,
        total: slot[2],
        length: slot[3] as u64,
        info: info.iter().map(|&[sum, count]| RunningMean { sum, count: count as u64 }).collect(),
        ..Episode::default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_rank_receives_the_readiness_stop_reason_and_episodes_of_all_ranks() {
        let times = StageTimes::from_array([1., 2., 3., 4., 5.]);
        let [first, second, third] = [(0, -1.), (1, 7.), (2, 0.)].map(|(step, total)| Episode {
            step,
            agent: step,
            total,
            length: 9,
            info: vec![RunningMean { sum: total, count: 2 }],
            ..Episode::default()
        });
        let stop = Some(StopReason::Seconds);
        let replay_faults = StorageFaults { damaged_files: 2, failed_saves: 1 };
        let statuses = [
            StepStatus {
                steps: 8,
                total_lag: 5,
                episodes: 2,
                latest_episodes: vec![first.clone(), third.clone()],
                times,
                ..StepStatus::default()
            },
            StepStatus {
                unready_ranks: 1,
                departing_ranks: 1,
                stop,
                step_limit: Some(99),
                replay_faults,
                ..StepStatus::default()
            },
            StepStatus {
                steps: 3,
                total_lag: 2,
                episodes: 1,
                latest_episodes: vec![second.clone()],
                ..StepStatus::default()
            },
        ];
        let expected = &StepStatus {
            unready_ranks: 1,
            departing_ranks: 1,
            stop,
            step_limit: Some(99),
            times,
            steps: 11,
            total_lag: 7,
            episodes: 3,
            replay_faults,
            latest_episodes: vec![first, second, third],
            shards: (0..3).map(|steps| ShardSummary { steps, mass: 0.1 * steps as f64, max_priority: 2. }).collect(),
        };
        std::thread::scope(|scope| {
            for (mut group, status) in rljob_torch::loopback(3).into_iter().zip(statuses) {
                scope.spawn(move || {
                    let status = StepStatus { shards: vec![expected.shards[group.rank()]], ..status };
                    assert_eq!(&status.all_reduce(1, &mut group).unwrap(), expected);
                    group.final_barrier();
                });
            }
        });
    }
}
