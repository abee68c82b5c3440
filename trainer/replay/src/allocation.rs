//! Divides a batch among the shards so that they are drawn from as one buffer.
//!
//! All shards' priorities are laid end to end, and the batch takes one point from each of its equal strata. A rank draws
//! the points that fall in its shard. Every item is therefore drawn with the probability `priority / total`, wherever it
//! lies, and a shard that is empty or still refilling biases nothing.

use rljob_core::seed::Key;

/// What the other ranks need to know of a shard.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ShardSummary {
    pub steps: u64,
    /// The sum of the priorities, each raised to `priorityExponent`.
    pub mass: f64,
    /// The largest such priority that the shard has been given.
    pub max_priority: f64,
}

/// One rank's part of a batch.
#[derive(Clone, Debug, PartialEq)]
pub struct Allocation {
    /// The index of its first item in the whole batch.
    pub first_item: usize,
    /// Each item's position within the shard's mass.
    pub positions: Vec<f64>,
}

impl Allocation {
    /// All ranks must pass the same `shards` and `key`, and at least one shard must have items.
    pub fn new(shards: &[ShardSummary], rank: usize, batch_items: usize, key: Key) -> Self {
        let mass_of = |shards: &[ShardSummary]| shards.iter().map(|shard| shard.mass).sum::<f64>();
        let (start, end, total) = (mass_of(&shards[..rank]), mass_of(&shards[..=rank]), mass_of(shards));
        let mut rng = key.rng();
        let point = |item: usize| ((item as f64 + rng.uniform()) / batch_items as f64 * total).min(total.next_down());
        let points: Vec<_> = (0..batch_items).map(point).collect();
        let [first_item, end_item] = [start, end].map(|bound| points.partition_point(|&point| point < bound));
        Self { first_item, positions: points[first_item..end_item].iter().map(|point| point - start).collect() }
    }
}

/// Returns the importance weights of items with these priorities, which are already raised to `priorityExponent`.
///
/// A weight is `(N P(i))^-exponent`, divided by the largest in the job's batch. The number of items and the total
/// priority cancel, which leaves the ratio to `lowest`, the lowest priority in that batch.
pub fn importance_weights(priorities: &[f64], lowest: f64, exponent: f64) -> impl Iterator<Item = f64> {
    priorities.iter().map(move |priority| (lowest / priority).powf(exponent))
}
