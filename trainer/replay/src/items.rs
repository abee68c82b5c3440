//! The items that an agent trains on, and how a batch of them is laid out as [`Unrolls`].

use rljob_config::settings::{Settings, Training};
use rljob_core::{
    columns::ColumnSpec,
    env::Ending,
    space::Spaces,
    unrolls::{Schema, Unrolls},
};

use crate::{frames::FrameLayout, segment::Segment};

/// The column of extras in which a recurrent policy must record its state before each step, for a burn-in.
pub const STATE: &str = "state";
/// A column of a batch: the importance weight of each step's item.
pub const WEIGHT: &str = "weight";
/// A column of a batch: the factor on the value of the observation that follows each step. It is 0 at a terminal state.
pub const DISCOUNT: &str = "discount";
/// A column of a batch: 1 for a step that reached a time limit.
pub const TRUNCATED: &str = "truncated";
/// Replay stores a column of bytes whose name starts with this, and returns it with each step of a batch.
pub const STORED: &str = "stored";

/// Returns the column of extras that replay [stores](STORED), if there is one.
pub fn stored_column(schema: &Schema) -> Option<&ColumnSpec> {
    schema.extras.iter().find(|column| column.name.starts_with(STORED))
}

/// The rewards in a batch are clipped and scaled, as are those in its context.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ItemKind {
    /// An unroll of one step, which stands for up to `n_steps` steps. Its reward is their discounted sum, and its second
    /// observation follows the last of them.
    Transition { n_steps: usize },
    /// An unroll of `burn_in + unrollLength` steps of one episode. The first part holds the steps that came before the
    /// second, as far as the shard has them. Each part ends in padding if it is short. The state and the context are
    /// those before the first step that is not padding.
    Sequence { burn_in: usize },
}

impl ItemKind {
    pub fn burn_in(self) -> usize {
        match self {
            Self::Transition { .. } => 0,
            Self::Sequence { burn_in } => burn_in,
        }
    }

    /// Returns the schema of a batch of items, given that of the unrolls that are collected.
    pub fn batch_schema(self, collected: &Schema) -> Schema {
        let length = match self {
            Self::Transition { .. } => 1,
            Self::Sequence { burn_in } => burn_in + collected.length,
        };
        let extras = [
            ColumnSpec::new::<f32>(WEIGHT, 1),
            ColumnSpec::new::<f64>(DISCOUNT, 1),
            ColumnSpec::new::<u8>(TRUNCATED, 1),
        ];
        let extras = extras.into_iter().chain(stored_column(collected).cloned()).collect();
        Schema { length, extras, ..collected.clone() }
    }
}

/// Everything that decides how steps are stored and how items are made of them.
#[derive(Clone, Debug)]
pub struct ReplayLayout {
    pub kind: ItemKind,
    /// The schema of the unrolls that are collected.
    pub schema: Schema,
    pub(crate) frames: FrameLayout,
    discount: f64,
    training: Training,
}

impl ReplayLayout {
    pub fn new(settings: &Settings, spaces: &Spaces, schema: &Schema, kind: ItemKind) -> Self {
        Self {
            kind,
            schema: schema.clone(),
            frames: FrameLayout::new(&spaces.observation),
            discount: settings.loss.discount,
            training: settings.training.clone(),
        }
    }

    /// Returns the bytes that are [stored](STORED) with each step.
    pub fn stored_bytes(&self) -> usize {
        stored_column(&self.schema).map_or(0, |column| column.width)
    }

    /// Writes the transition that starts at `step` of the first of `segments`, which follow each other in one episode.
    pub(crate) fn write_transition<'a>(
        &self,
        batch: &mut Unrolls,
        row: usize,
        n_steps: usize,
        mut segments: impl Iterator<Item = &'a Segment>,
        mut step: usize,
    ) {
        let mut segment = segments.next().expect("an item starts in a segment");
        self.write_observation(batch, 2 * row, segment, step);
        self.write_context(batch, row, segment, step);
        self.write_action(batch, row, segment, step);
        let (mut sum, mut discount) = (0., 1.);
        for _ in 0..n_steps {
            if step == segment.steps() {
                let Some(next) = segments.next() else { break };
                (segment, step) = (next, 0);
            }
            step += 1;
            sum += discount * self.training.shape_reward(segment.rewards[step]);
            discount *= self.discount;
        }
        self.write_observation(batch, 2 * row + 1, segment, step);
        batch.rewards[row] = sum as f32;
        self.write_ending(batch, row, segment, step - 1, discount);
    }

    /// Writes `segment` as a sequence, with a burn-in from the end of `previous`.
    pub(crate) fn write_sequence(
        &self,
        batch: &mut Unrolls,
        row: usize,
        previous: Option<&Segment>,
        segment: &Segment,
    ) {
        let Schema { length, state_size, .. } = batch.schema;
        let burn_in = self.kind.burn_in();
        batch.endings[row * length..][..length].fill(Ending::Absent);
        let previous = previous.filter(|_| burn_in > 0).map(|it| (it, it.steps().saturating_sub(burn_in)));
        let (opening, first_step, state) = match previous {
            Some((previous, first_step)) => (previous, first_step, &previous.states[state_size..]),
            None => (segment, 0, &segment.states[..state_size]),
        };
        batch.state[row * state_size..][..state_size].copy_from_slice(state);
        self.write_context(batch, row, opening, first_step);

        let parts = previous.map(|(previous, first_step)| (0, previous, first_step)).into_iter();
        for (offset, part, first_step) in parts.chain([(burn_in, segment, 0)]) {
            for (at, step) in (row * length + offset..).zip(first_step..part.steps()) {
                self.write_observation(batch, at + row, part, step);
                self.write_action(batch, at, part, step);
                batch.rewards[at] = self.training.shape_reward(part.rewards[step + 1]) as f32;
                self.write_ending(batch, at, part, step, self.discount);
            }
        }
        self.write_observation(batch, row * (length + 1) + burn_in + segment.steps(), segment, segment.steps());
    }

    fn write_context(&self, batch: &mut Unrolls, row: usize, segment: &Segment, step: usize) {
        let (context, width) = (&mut batch.context, self.schema.action_width);
        context.is_first[row] = segment.is_first && step == 0;
        context.previous_rewards[row] = self.training.shape_reward(segment.rewards[step]) as f32;
        context.previous_actions[row * width..][..width].copy_from_slice(&segment.actions[step * width..][..width]);
    }

    fn write_observation(&self, batch: &mut Unrolls, at: usize, segment: &Segment, step: usize) {
        let bytes = self.frames.bytes;
        segment.observations.read(&self.frames, step, &mut batch.observations[at * bytes..][..bytes]);
    }

    /// Writes a step's action, and the bytes that were stored with it.
    fn write_action(&self, batch: &mut Unrolls, at: usize, segment: &Segment, step: usize) {
        let width = self.schema.action_width;
        batch.actions[at * width..][..width].copy_from_slice(&segment.actions[(step + 1) * width..][..width]);
        if let Some(ColumnSpec { name, width, .. }) = stored_column(&self.schema) {
            batch.extras.get_mut(name)[at * width..][..*width]
                .copy_from_slice(&segment.stored[step * width..][..*width]);
        }
    }

    /// A time limit is written as a step that continues, since the final observation follows it in the item.
    fn write_ending(&self, batch: &mut Unrolls, at: usize, segment: &Segment, step: usize, discount: f64) {
        let ending = if step + 1 == segment.steps() { segment.ending } else { Ending::Continues };
        let is_terminal = ending.is_terminal();
        batch.extras.get_mut::<u8>(TRUNCATED)[at] = (ending == Ending::Truncated).into();
        batch.endings[at] = if is_terminal { Ending::Terminated } else { Ending::Continues };
        batch.extras.get_mut::<f64>(DISCOUNT)[at] = if is_terminal { 0. } else { discount };
    }
}

/// Returns the bytes that an agent in Python adds to each step of replay, for its extras and its recurrent state.
pub fn agent_bytes_per_step(schema: &Schema) -> u64 {
    stored_column(schema).map_or(0, |column| column.width + (8 * schema.state_size).div_ceil(schema.length)) as u64
}
