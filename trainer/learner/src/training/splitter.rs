//! Splits a learner's share of a collected batch among its ranks.

use std::collections::HashMap;

use rljob_core::unrolls::Unrolls;

use crate::config::LearnerConfig;

/// An environment moves to the emptiest shard once its own has been given this many more unrolls, beyond one for each
/// of its environments.
const MAX_SURPLUS: usize = 16;

pub enum Splitter {
    /// Each rank gets its number of consecutive unrolls.
    Shares(Vec<usize>),
    /// With replay, an environment's unrolls go to the same rank, whose shard joins them.
    ByEnvironment { rank_of_env: HashMap<u64, usize>, unrolls_of_rank: Vec<usize> },
}

impl Splitter {
    pub fn new(LearnerConfig { plan, settings, .. }: &LearnerConfig) -> Self {
        match settings.replay {
            None => Self::Shares(plan.ranks.chunks(1).map(|rank| settings.collected_by(rank).len()).collect()),
            Some(_) => Self::by_environment(plan.ranks.len()),
        }
    }

    fn by_environment(ranks: usize) -> Self {
        Self::ByEnvironment { rank_of_env: HashMap::new(), unrolls_of_rank: vec![0; ranks] }
    }

    /// Returns the unrolls of each rank.
    pub fn split(&mut self, unrolls: &Unrolls) -> Vec<Unrolls> {
        let (rank_of_env, counts) = match self {
            Self::Shares(shares) => {
                let ends = shares.iter().scan(0, |end, share| Some(std::mem::replace(end, *end + share)..*end));
                return ends.map(|range| unrolls.slice(range)).collect();
            }
            Self::ByEnvironment { rank_of_env, unrolls_of_rank } => (rank_of_env, unrolls_of_rank),
        };
        let mut parts = vec![Unrolls::empty(&unrolls.schema); counts.len()];
        for (row, &env_id) in unrolls.context.env_ids.iter().enumerate() {
            let (known, tolerance) = (rank_of_env.len(), MAX_SURPLUS + rank_of_env.len() / counts.len());
            let emptiest = (0..counts.len()).min_by_key(|&rank| counts[rank]).unwrap_or(0);
            let rank = rank_of_env.entry(env_id).or_insert(known % counts.len());
            if counts[*rank] > counts[emptiest] + tolerance {
                *rank = emptiest;
            }
            counts[*rank] += 1;
            parts[*rank].extend(unrolls, row..row + 1);
        }
        parts
    }
}

#[cfg(test)]
mod tests {
    use rljob_core::unrolls::Schema;

    use super::*;

    /// Returns the rank that each of these environments' unrolls goes to.
    fn ranks_of(env_ids: impl Iterator<Item = u64>, ranks: usize) -> Vec<usize> {
        let schema = Schema { length: 1, observation_bytes: 1, action_width: 1, state_size: 0, extras: [].into() };
        let mut splitter = Splitter::by_environment(ranks);
        let rank = |env_id| {
            let mut unroll = Unrolls::zeroed(&schema, 1);
            unroll.context.env_ids[0] = env_id;
            splitter.split(&unroll).iter().position(|part| part.count() == 1).unwrap()
        };
        env_ids.map(rank).collect()
    }

    #[test]
    fn environments_stay_on_their_rank_unless_that_would_leave_another_shard_behind() {
        let even = ranks_of((0..6).cycle().take(600), 3);
        assert!(even.chunks(6).all(|round| round == [0, 1, 2, 0, 1, 2]));
        let lone = ranks_of(std::iter::repeat_n(5, 900), 3);
        assert!((0..3).all(|rank| lone.iter().filter(|&&it| it == rank).count().abs_diff(300) <= 2 * MAX_SURPLUS));
        assert!(lone.chunk_by(|one, other| one == other).count() <= 900 / MAX_SURPLUS);
    }
}
