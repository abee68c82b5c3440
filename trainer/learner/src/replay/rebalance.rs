//! Moves steps between shards: from a learner that is about to leave, and to ranks that have joined.
//!
//! The steps travel over the collective between two updates, a bounded amount at a time, so training goes on meanwhile.

use rljob_checkpoint::{decode_segments, encode_segments};
use rljob_replay::{Balance, ShardLoad, Transfer};
use rljob_torch::Collective;

use super::{RankReplay, memory};
use crate::{context::RankContext, error::LearnerError};

const TRANSFER_BYTES: usize = 8 << 20;
const TRANSFERS_BETWEEN_UPDATES: usize = 16;

impl RankReplay {
    /// Moves some steps if any have to move. It makes a learner stop once that has no more to hand over. All ranks must call
    /// it together.
    pub fn rebalance(
        &mut self,
        context: &RankContext,
        ranks: &mut dyn Collective,
        has_departing_rank: bool,
    ) -> Result<(), LearnerError> {
        if !self.is_uneven && !has_departing_rank {
            return Ok(());
        }
        let (rank, steps) = (ranks.rank(), self.shard.summary().steps);
        let max_steps = memory::max_steps(context, self.settings.capacity, steps, self.bytes_per_step);
        for _ in 0..TRANSFERS_BETWEEN_UPDATES {
            let shards = self.gather_loads(context, ranks, max_steps)?;
            let segment_steps = self.shard.layout().schema.length as u64;
            let balance = Balance { shards: &shards, capacity: self.settings.capacity, segment_steps };
            let (own, quota) = (shards[rank], balance.quota(rank));
            if !own.is_leaving {
                self.shard.set_capacity(quota.max(own.steps));
            }
            match balance.next_transfer() {
                Transfer::Move { from, to, steps } => self.transfer(ranks, from, to, steps)?,
                Transfer::Undecided => break,
                Transfer::Done if own.is_leaving => {
                    tracing::info!(steps_left = own.steps, "handed over replay");
                    context.status.request_shutdown();
                    return Err(LearnerError::Interrupted);
                }
                // The shards are evened out once the learner has left, so none may be cut to its quota yet.
                Transfer::Done if shards.iter().any(|shard| shard.is_leaving) => break,
                Transfer::Done => {
                    self.shard.set_capacity(quota);
                    self.is_uneven = false;
                    if quota < balance.even_share(rank) {
                        let message =
                            "the learners that train have too little memory for all of it, so replay holds less";
                        context.status.warn("replay.capacity", message);
                    }
                    break;
                }
            }
        }
        Ok(())
    }

    fn gather_loads(
        &self,
        context: &RankContext,
        ranks: &mut dyn Collective,
        max_steps: u64,
    ) -> Result<Vec<ShardLoad>, LearnerError> {
        let mut values = vec![[0.; 4]; ranks.size()];
        let flags = [context.status.is_departing(), self.loading.is_some()].map(f64::from);
        values[ranks.rank()] = [self.shard.summary().steps as f64, max_steps as f64, flags[0], flags[1]];
        ranks.sum(values.as_flattened_mut())?;
        // A learner's ranks leave together.
        let of_learner = |values: &[[f64; 4]]| {
            let is_leaving = values.iter().any(|&[_, _, is_departing, _]| is_departing > 0.);
            let load = |&[steps, max_steps, _, is_loading]: &[f64; 4]| ShardLoad {
                steps: steps as u64,
                max_steps: max_steps as u64,
                is_leaving,
                is_loading: is_loading > 0.,
            };
            values.iter().map(load).collect::<Vec<_>>()
        };
        Ok(values.chunks(context.learner.plan.ranks.len()).flat_map(of_learner).collect())
    }

    fn transfer(&mut self, ranks: &mut dyn Collective, from: usize, to: usize, steps: u64) -> Result<(), LearnerError> {
        let rank = ranks.rank();
        let given = if rank == from { self.shard.oldest_segments(steps, TRANSFER_BYTES) } else { Vec::new() };
        let bytes = ranks.broadcast_bytes(&encode_segments(&given), from)?;
        self.shard.remove_oldest(given.len());
        if rank == to {
            let segments = decode_segments(&bytes, self.shard.layout());
            let segments =
                segments.ok_or_else(|| LearnerError::system("read a peer's replay", "it has another layout"))?;
            segments.into_iter().for_each(|(segment, priorities)| self.shard.restore(segment, &priorities));
        }
        self.is_changed |= rank == from || rank == to;
        Ok(())
    }
}
