//! Decides which steps move between shards when ranks come and go. Every rank computes the same answer.

/// Shards count as even once they differ by less than this fraction of the fullest.
const TOLERANCE: f64 = 1. / 16.;

/// What the ranks tell each other of their shards.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ShardLoad {
    pub steps: u64,
    /// The most steps that fit in the rank's memory.
    pub max_steps: u64,
    pub is_leaving: bool,
    /// Whether the rank is still reading its shard from storage.
    pub is_loading: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transfer {
    /// The rank `from` gives its oldest segments, of up to `steps` steps, to the rank `to`.
    Move {
        from: usize,
        to: usize,
        steps: u64,
    },
    /// It depends on a shard that is still being read.
    Undecided,
    Done,
}

/// The shards of a job's ranks, in order.
pub struct Balance<'a> {
    pub shards: &'a [ShardLoad],
    /// The number of steps that all shards together may hold.
    pub capacity: u64,
    /// The most steps in one segment.
    pub segment_steps: u64,
}

impl Balance<'_> {
    fn staying(&self) -> impl Iterator<Item = usize> + Clone {
        (0..self.shards.len()).filter(|&rank| !self.shards[rank].is_leaving)
    }

    /// Returns a rank's even part of the capacity, whether or not that fits in its memory.
    pub fn even_share(&self, rank: usize) -> u64 {
        let position = self.staying().position(|other| other == rank);
        position.map_or(0, |position| (self.capacity + position as u64) / self.staying().count() as u64)
    }

    /// Returns the number of steps that a rank's shard may hold.
    pub fn quota(&self, rank: usize) -> u64 {
        self.even_share(rank).min(self.shards[rank].max_steps)
    }

    /// Ranks that leave are emptied first, as far as the others have room. Then the fullest give to the emptiest.
    pub fn next_transfer(&self) -> Transfer {
        let steps_of = |rank: usize| self.shards[rank].steps;
        let room = |rank: usize| self.quota(rank).saturating_sub(steps_of(rank));
        let receivers = self.staying().filter(|&rank| room(rank) >= self.segment_steps);
        let leaving = self.shards.iter().position(|shard| shard.is_leaving && shard.steps > 0);
        let Some(to) = receivers.clone().min_by_key(|&rank| steps_of(rank)) else { return Transfer::Done };
        if let Some(from) = leaving {
            let steps = steps_of(from).div_ceil(receivers.count() as u64).min(room(to));
            return Transfer::Move { from, to, steps };
        }
        if self.shards.iter().any(|shard| shard.is_leaving) {
            return Transfer::Done;
        }
        if self.shards.iter().any(|shard| shard.is_loading) {
            return Transfer::Undecided;
        }
        let from = self.staying().max_by_key(|&rank| steps_of(rank)).unwrap_or(to);
        let gap = steps_of(from) - steps_of(to);
        // Steps beyond a quota would be evicted, so they move however even the shards are.
        let is_uneven = gap as f64 > TOLERANCE * steps_of(from) as f64 || steps_of(from) > self.quota(from);
        match is_uneven && gap >= 2 * self.segment_steps {
            true => Transfer::Move { from, to, steps: (gap / 2).min(room(to)) },
            false => Transfer::Done,
        }
    }
}

#[cfg(test)]
mod tests {
    use rljob_core::seed::Key;

    use super::*;

    #[test]
    fn transfers_end_with_even_shards_and_lose_only_what_has_no_room() {
        for seed in 0..500 {
            let mut rng = Key(seed).rng();
            let (ranks, capacity, segment_steps) = (2 + rng.bits() % 5, 10_000, 1 + rng.bits() % 8);
            let mut shard = |rank| ShardLoad {
                steps: rng.bits() % (2 * capacity / ranks),
                max_steps: if seed % 3 == 0 { capacity / ranks } else { capacity },
                is_leaving: rank > 0 && rng.uniform() < 0.2,
                is_loading: false,
            };
            let mut shards: Vec<_> = (0..ranks).map(&mut shard).collect();
            let total: u64 = shards.iter().map(|shard| shard.steps).sum();
            for _ in 0..2 {
                let mut moves = 0;
                while let Transfer::Move { from, to, steps } =
                    (Balance { shards: &shards, capacity, segment_steps }).next_transfer()
                {
                    (shards[from].steps, shards[to].steps) = (shards[from].steps - steps, shards[to].steps + steps);
                    moves += 1;
                    assert!(steps > 0 && moves < 200, "seed {seed}");
                }
                shards.retain(|shard| !shard.is_leaving);
            }
            let balance = Balance { shards: &shards, capacity, segment_steps };
            let kept: Vec<_> = (0..shards.len()).map(|rank| shards[rank].steps.min(balance.quota(rank))).collect();
            let possible = total.min((0..shards.len()).map(|rank| balance.quota(rank)).sum());
            assert!(kept.iter().sum::<u64>() + 2 * segment_steps * ranks >= possible, "seed {seed}: {kept:?}");
            let (least, most) = (*kept.iter().min().unwrap(), *kept.iter().max().unwrap());
            assert!(most - least <= (most / 16).max(2 * segment_steps), "seed {seed}: {kept:?}");
        }
    }
}
