//! One rank's part of the replay buffer.

use std::{
    collections::{HashMap, VecDeque},
    iter, mem,
    sync::{Arc, Weak},
};

use rljob_core::{env::Ending, unrolls::Unrolls};

use crate::{
    allocation::ShardSummary,
    items::{ItemKind, ReplayLayout, WEIGHT},
    segment::Segment,
    sum_tree::SumTree,
};

/// It is added to each error, so that an item with none can still be drawn.
const MIN_ERROR: f64 = 1e-6;
/// An item with this priority is all but never drawn. It is not zero, so that a shard with steps always has some mass.
const SUPPRESSED_PRIORITY: f64 = 1e-12;
/// A sequence's priority is this mixture of its largest error and its mean error (Kapturowski et al., 2019).
const MAX_ERROR_SHARE: f64 = 0.9;

#[derive(Debug)]
struct Entry {
    segment: Arc<Segment>,
    /// The number of steps that the shard had been given before this segment. It identifies the entry.
    first_step: u64,
    /// The neighbouring segments of the same episode. An earlier one may have been evicted since.
    previous: Option<u64>,
    next: Option<u64>,
}

/// A batch of items.
#[derive(Debug)]
pub struct Draw {
    pub unrolls: Unrolls,
    /// The priority of each item, raised to `priorityExponent`.
    pub priorities: Vec<f64>,
    /// The number of each item's first step.
    steps: Vec<u64>,
}

impl Draw {
    /// Writes one importance weight for each item to the batch.
    pub fn set_weights(&mut self, weights: impl IntoIterator<Item = f64>) {
        let length = self.unrolls.schema.length;
        for (steps, weight) in self.unrolls.extras.get_mut::<f32>(WEIGHT).chunks_mut(length).zip(weights) {
            steps.fill(weight as f32);
        }
    }
}

/// A segment as a checkpoint sees it. It does not keep the segment from being evicted.
#[derive(Debug)]
pub struct SavedSegment {
    pub segment: Weak<Segment>,
    /// The priority of each of its items, before `priorityExponent`, or 0 if it is [suppressed](ReplayShard::suppress).
    pub priorities: Vec<f32>,
}

/// A ring of segments, oldest first. Each step has a leaf in the sum tree, which is zero unless an item starts there.
#[derive(Debug)]
pub struct ReplayShard {
    layout: ReplayLayout,
    capacity: u64,
    priority_exponent: f64,
    entries: VecDeque<Entry>,
    /// The number of steps that the shard has been given.
    end: u64,
    tree: SumTree,
    max_priority: f64,
    /// The entries whose episode goes on in an unroll that has not arrived, by the id that this unroll will have.
    unfinished: HashMap<u64, u64>,
}

impl ReplayShard {
    /// The shard holds at most `capacity` steps, or one segment if that is longer.
    pub fn new(layout: ReplayLayout, capacity: u64, priority_exponent: f64) -> Self {
        Self {
            tree: SumTree::new((capacity as usize).max(layout.schema.length)),
            layout,
            capacity,
            priority_exponent,
            entries: VecDeque::new(),
            end: 0,
            max_priority: 0.,
            unfinished: HashMap::new(),
        }
    }

    /// Changes the capacity, and evicts the oldest segments that no longer fit.
    pub fn set_capacity(&mut self, capacity: u64) {
        self.capacity = capacity;
        while self.entries.len() > 1 && self.end - self.start() > capacity {
            self.evict();
        }
        if capacity as usize > self.tree.leaves() {
            let old = mem::replace(&mut self.tree, SumTree::new(capacity as usize));
            for step in self.start()..self.end {
                self.tree.set(self.leaf(step), old.get((step % old.leaves() as u64) as usize));
            }
        }
    }

    pub fn layout(&self) -> &ReplayLayout {
        &self.layout
    }

    pub fn summary(&self) -> ShardSummary {
        ShardSummary { steps: self.end - self.start(), mass: self.tree.total(), max_priority: self.max_priority }
    }

    /// Returns the number of the oldest step.
    fn start(&self) -> u64 {
        self.entries.front().map_or(self.end, |entry| entry.first_step)
    }

    fn leaf(&self, step: u64) -> usize {
        (step % self.tree.leaves() as u64) as usize
    }

    /// Returns the position of the entry that holds `step`, unless it has been evicted.
    fn position(&self, step: u64) -> Option<usize> {
        self.entries.partition_point(|entry| entry.first_step <= step).checked_sub(1)
    }

    fn entry(&self, step: u64) -> Option<&Entry> {
        self.position(step).map(|position| &self.entries[position])
    }

    /// Returns the number of items in a segment, and the number of its steps that each covers.
    fn items_of(&self, segment: &Segment) -> (usize, usize) {
        match self.layout.kind {
            ItemKind::Transition { .. } => (segment.steps(), 1),
            ItemKind::Sequence { .. } => (1, segment.steps()),
        }
    }

    /// Stores new unrolls. `errors` has an estimate of each step's TD error, or NaN, or is empty. An item with no
    /// estimate gets `max_priority`, the largest in any shard's [summary](Self::summary).
    pub fn insert(&mut self, unrolls: &Unrolls, errors: &[f32], max_priority: f64) {
        let fallback = if max_priority > 0. { max_priority } else { 1. };
        let segments: Vec<_> = Segment::split(&self.layout, unrolls).collect();
        for (steps, segment) in segments {
            let (items, length) = self.items_of(&segment);
            let estimate = |item: usize| self.priority(errors.get(steps.start + item * length..)?.get(..length)?);
            let priorities: Vec<_> = (0..items).map(|item| estimate(item).unwrap_or(fallback)).collect();
            self.push(segment, &priorities);
        }
    }

    /// Stores a segment from a checkpoint with its [saved](SavedSegment) priorities.
    pub fn restore(&mut self, segment: Segment, priorities: &[f32]) {
        let raise = |&priority: &f32| f64::from(priority).powf(self.priority_exponent);
        let saved = |item: usize| match priorities.get(item) {
            Some(0.) => SUPPRESSED_PRIORITY,
            priority => priority.filter(|it| it.is_normal() && **it > 0.).map_or(1., raise),
        };
        let priorities: Vec<_> = (0..self.items_of(&segment).0).map(saved).collect();
        self.push(segment, &priorities);
    }

    fn push(&mut self, mut segment: Segment, priorities: &[f64]) {
        let first_step = self.end;
        let previous = self.unfinished.remove(&segment.unroll_id).filter(|_| !segment.is_first);
        if let Some(position) = previous.and_then(|step| self.position(step)) {
            let previous = &mut self.entries[position];
            previous.next = Some(first_step);
            segment.observations.share_with(&self.layout.frames, &previous.segment.observations);
        }
        while !self.entries.is_empty() && self.end + segment.steps() as u64 - self.start() > self.capacity {
            self.evict();
        }
        self.end += segment.steps() as u64;
        if segment.ending == Ending::Continues {
            self.unfinished.insert(segment.unroll_id.wrapping_add(1), first_step);
        }
        self.entries.push_back(Entry { segment: Arc::new(segment), first_step, previous, next: None });
        (first_step..).zip(priorities).for_each(|(step, &priority)| self.set_priority(step, priority));
    }

    fn evict(&mut self) {
        let Some(Entry { segment, first_step, .. }) = self.entries.pop_front() else { return };
        (first_step..).take(self.items_of(&segment).0).for_each(|step| self.tree.set(self.leaf(step), 0.));
        let next_id = segment.unroll_id.wrapping_add(1);
        if self.unfinished.get(&next_id) == Some(&first_step) {
            self.unfinished.remove(&next_id);
        }
    }

    /// Returns the priority of an item whose steps have these errors, or `None` if none of them is finite.
    fn priority(&self, errors: &[f32]) -> Option<f64> {
        let known = errors.iter().filter(|error| error.is_finite()).map(|error| f64::from(error.abs()));
        let max = known.clone().reduce(f64::max)?;
        let mean = known.clone().sum::<f64>() / known.count() as f64;
        Some((MAX_ERROR_SHARE * max + (1. - MAX_ERROR_SHARE) * mean + MIN_ERROR).powf(self.priority_exponent))
    }

    fn set_priority(&mut self, step: u64, priority: f64) {
        self.max_priority = self.max_priority.max(priority);
        self.tree.set(self.leaf(step), priority);
    }

    /// Returns the items at these [positions](crate::Allocation::positions), each with a weight of 1.
    pub fn draw(&self, positions: &[f64]) -> Draw {
        let unrolls = Unrolls::zeroed(&self.layout.kind.batch_schema(&self.layout.schema), positions.len());
        let mut draw = Draw { unrolls, priorities: Vec::new(), steps: Vec::new() };
        let (start, leaves) = (self.start(), self.tree.leaves());
        for (row, &position) in positions.iter().enumerate() {
            let leaf = self.tree.find(position);
            let step = start + ((leaf + leaves - self.leaf(start)) % leaves) as u64;
            let entry = self.entry(step).expect("only stored steps have priorities");
            match self.layout.kind {
                ItemKind::Transition { n_steps } => {
                    let entries = iter::successors(Some(entry), |entry| self.entry(entry.next?));
                    let (segments, offset) = (entries.map(|entry| &*entry.segment), (step - entry.first_step) as usize);
                    self.layout.write_transition(&mut draw.unrolls, row, n_steps, segments, offset);
                }
                ItemKind::Sequence { .. } => {
                    let previous = entry.previous.and_then(|step| self.entry(step)).map(|entry| &*entry.segment);
                    self.layout.write_sequence(&mut draw.unrolls, row, previous, &entry.segment);
                }
            }
            draw.priorities.push(self.tree.get(leaf));
            draw.steps.push(step);
        }
        draw.set_weights(iter::repeat(1.));
        draw
    }

    /// Gives the drawn items new priorities. `errors` has the TD error of each step of the batch, or NaN for a step that
    /// was not trained on. An item that has been evicted meanwhile is ignored.
    pub fn update_priorities(&mut self, draw: &Draw, errors: &[f32]) {
        for (&step, errors) in draw.steps.iter().zip(errors.chunks(draw.unrolls.schema.length)) {
            if let Some(priority) = self.priority(errors).filter(|_| step >= self.start()) {
                self.set_priority(step, priority);
            }
        }
    }

    /// Keeps the drawn items from being drawn again, in uniform sampling too.
    pub fn suppress(&mut self, draw: &Draw) {
        let start = self.start();
        for &step in draw.steps.iter().filter(|&&step| step >= start) {
            self.set_priority(step, SUPPRESSED_PRIORITY);
        }
    }

    /// Lists the segments for a checkpoint, oldest first. It copies no observations.
    pub fn saved_segments(&self) -> Vec<SavedSegment> {
        self.entries.iter().map(|entry| self.save(entry)).collect()
    }

    /// Lists the oldest segments for another shard: as many as stay within both limits, and at least one.
    pub fn oldest_segments(&self, max_steps: u64, max_bytes: usize) -> Vec<SavedSegment> {
        let mut bytes = 0;
        let fits = |Entry { segment, first_step, .. }: &&Entry| {
            bytes += segment.bytes();
            let earlier_steps = first_step - self.start();
            earlier_steps == 0 || (earlier_steps + segment.steps() as u64 <= max_steps && bytes <= max_bytes)
        };
        self.entries.iter().take_while(fits).map(|entry| self.save(entry)).collect()
    }

    /// Removes this many of the oldest segments.
    pub fn remove_oldest(&mut self, segments: usize) {
        (0..segments).for_each(|_| self.evict());
    }

    fn save(&self, Entry { segment, first_step, .. }: &Entry) -> SavedSegment {
        // Uniform sampling has no priorities to keep, and gives each item the same one.
        let root = if self.priority_exponent > 0. { self.priority_exponent.recip() } else { 1. };
        let steps = (*first_step..).take(self.items_of(segment).0);
        let lower = |priority: f64| if priority == SUPPRESSED_PRIORITY { 0. } else { priority.powf(root) as f32 };
        let priorities = steps.map(|step| lower(self.tree.get(self.leaf(step)))).collect();
        SavedSegment { segment: Arc::downgrade(segment), priorities }
    }
}
