//! One rank's unrolls, prepared for the model. Each value is copied to the device once. Observations are copied when their
//! micro-batch comes up, so that the copy overlaps the work on the previous one.
//!
//! A *step* is a position in the unrolls, and may be [padding](Ending::Absent). Each step that is not padding has a *row*,
//! and only rows reach the model.

use std::ops::Range;

use rljob_config::settings::Training;
use rljob_core::{
    env::Ending,
    unrolls::{Schema, Unrolls},
};
use tch::Tensor;

use super::{
    micro_batch::{Bootstrap, MicroBatch},
    model::{DeviceSteps, Model},
    network::LOG_PROB,
};
use crate::{
    error::{AgentError, Result},
    graphs::share,
    host::{self, rows},
    nn::{Observations, Row, Sequences},
    tensors,
};

/// A CPU convolves about this many pixels at a time, so that what the backward pass needs is still in its cache.
const CACHED_PIXELS: usize = 128 * 84 * 84;

pub struct Batch<'a> {
    unrolls: &'a Unrolls,
    reward_clip: f64,
    reward_scale: f64,
    /// The maximum number of steps in one pass through the network. It is a whole number of unrolls.
    pub micro_batch_size: usize,
    /// For each step, and for the end, the number of rows that come before it.
    rows_before: Vec<usize>,
    /// Each row's observation.
    pub observations: Vec<Row<'a>>,
    /// The same observations on the device, after [`upload_all`](Self::upload_all).
    uploaded: Option<Observations>,
    /// `[rows, action_width]`.
    actions: Tensor,
    /// The rows whose next observation has no row: those that are truncated, and those that end an unroll, or come before
    /// its padding, in the middle of an episode.
    bootstrap_rows: Vec<usize>,
    /// The next observation of each of `bootstrap_rows`.
    bootstrap_observations: Vec<Row<'a>>,
}

impl<'a> Batch<'a> {
    pub fn new(model: &Model, training: &Training, unrolls: &'a Unrolls) -> Result<Self> {
        let schema = &model.network.schema;
        if unrolls.schema != *schema {
            return Err(AgentError::Input(format!("unrolls have {:?}, but the job has {schema:?}", unrolls.schema)));
        }
        unrolls.check(unrolls.count())?;

        let Schema { length, observation_bytes, .. } = *schema;
        let observation = |index: usize| Row::of(unrolls, index);
        let mut final_observations = unrolls.final_observations.chunks(observation_bytes).map(Row::Packed);
        let mut observations = Vec::with_capacity(unrolls.steps());
        let mut rows_before = Vec::with_capacity(unrolls.steps() + 1);
        let (mut bootstrap_rows, mut bootstrap_observations) = (Vec::new(), Vec::new());
        for (unroll, endings) in unrolls.endings.chunks(length).enumerate() {
            for (time, ending) in endings.iter().enumerate() {
                let index = unroll * (length + 1) + time;
                rows_before.push(observations.len());
                let bootstrap = match ending {
                    Ending::Absent => continue,
                    Ending::Truncated => final_observations.next(),
                    Ending::Continues if endings.get(time + 1).is_none_or(|next| *next == Ending::Absent) => {
                        Some(observation(index + 1))
                    }
                    Ending::Continues | Ending::Terminated | Ending::TerminatedObserved | Ending::Pending => None,
                };
                if let Some(next_observation) = bootstrap {
                    bootstrap_rows.push(observations.len());
                    bootstrap_observations.push(next_observation);
                }
                observations.push(observation(index));
            }
        }
        rows_before.push(observations.len());

        Ok(Self {
            unrolls,
            reward_clip: training.reward_clip.unwrap_or(f64::INFINITY),
            reward_scale: training.reward_scale,
            micro_batch_size: micro_batch_size(model, training),
            actions: upload_actions(model, unrolls, observations.len())?,
            rows_before,
            observations,
            uploaded: None,
            bootstrap_rows,
            bootstrap_observations,
        })
    }

    /// Copies all observations to the device at once, for an algorithm that makes several passes over them.
    pub fn upload_all(self, model: &Model) -> Result<Self> {
        Ok(Self { uploaded: Some(model.upload(&self.observations)?), ..self })
    }

    /// Returns the number of steps, padding included.
    pub fn steps(&self) -> usize {
        self.unrolls.steps()
    }

    pub fn is_present(&self, step: usize) -> bool {
        self.unrolls.endings[step] != Ending::Absent
    }

    /// Returns the number of steps that are padding.
    pub fn padding(&self) -> usize {
        self.unrolls.steps() - self.observations.len()
    }

    /// Returns ranges of steps that cover all rows. Each range has at least one row.
    pub fn micro_batches(&self) -> impl Iterator<Item = Range<usize>> {
        let (steps, size) = (self.unrolls.steps(), self.micro_batch_size);
        let ranges = (0..steps).step_by(size).map(move |start| start..steps.min(start + size));
        ranges.filter(|steps| !self.rows(steps).is_empty())
    }

    fn rows(&self, steps: &Range<usize>) -> Range<usize> {
        self.rows_before[steps.start]..self.rows_before[steps.end]
    }

    /// Returns one of the [`micro_batches`](Self::micro_batches) on the device.
    pub fn upload(&self, model: &Model, steps: &Range<usize>) -> Result<MicroBatch> {
        let table = host::vector(&self.step_table(steps), model.backend.device)?;
        Ok(MicroBatch { steps: self.slice(model, steps)?, table, bootstrap: self.bootstrap(model, steps)? })
    }

    /// Returns a `[4, n]` table, so that one upload carries all of it. For each row it has the reward, whether the next
    /// row continues it, the behavior policy's log-probability, and the index of its next value in the list of 0, the rows'
    /// values and those of their [`bootstrap`](Self::bootstrap).
    pub fn step_table(&self, steps: &Range<usize>) -> Vec<f64> {
        let Unrolls { schema, rewards, endings, extras, .. } = self.unrolls;
        let log_probs = extras.get::<f32>(LOG_PROB);
        let count = self.rows(steps).len();
        let mut table = vec![0.; 4 * count];
        let mut bootstrap_index = count;
        for (row, step) in steps.clone().filter(|&step| self.is_present(step)).enumerate() {
            let ending = endings[step];
            let ends_unroll = (step + 1).is_multiple_of(schema.length);
            let continues = !ending.ends() && !ends_unroll && self.is_present(step + 1);
            let next_index = if continues {
                row + 2
            } else if ending == Ending::Terminated {
                0
            } else {
                bootstrap_index += 1;
                bootstrap_index
            };
            table[row] = f64::from(rewards[step]).clamp(-self.reward_clip, self.reward_clip) * self.reward_scale;
            table[count + row] = continues.into();
            table[2 * count + row] = log_probs[step].into();
            table[3 * count + row] = next_index as f64;
        }
        table
    }

    pub fn bootstrap(&self, model: &Model, steps: &Range<usize>) -> Result<Option<Bootstrap>> {
        let rows = self.rows(steps);
        let [start, end] = [rows.start, rows.end].map(|bound| self.bootstrap_rows.partition_point(|&row| row < bound));
        if start == end {
            return Ok(None);
        }
        // A graph has fixed shapes, so the last one is repeated until their number is one of a few.
        let unrolls = steps.len() / self.unrolls.schema.length;
        let count = match model.graphs.is_enabled() {
            true => unrolls + (end - start).saturating_sub(unrolls).next_multiple_of(unrolls.div_ceil(4)),
            false => end - start,
        };
        let entries = || (start..start + count).map(|entry| entry.min(end - 1));
        let observations: Vec<_> = entries().map(|entry| self.bootstrap_observations[entry]).collect();
        let index =
            || host::index(entries().map(|entry| self.bootstrap_rows[entry] - rows.start), model.backend.device);
        let rows = (self.unrolls.schema.state_size > 0).then(index).transpose()?;
        Ok(Some(Bootstrap { observations: model.upload(&observations)?, rows }))
    }

    /// Returns a range of whole unrolls on the device.
    pub fn slice(&self, model: &Model, steps: &Range<usize>) -> Result<DeviceSteps> {
        let observations = match &self.uploaded {
            Some(all) => all.select(|tensor| rows(tensor, self.rows(steps)))?,
            None => model.upload(&self.observations[self.rows(steps)])?,
        };
        let sequences = self.sequences(model, steps.clone())?;
        Ok(DeviceSteps { observations, actions: rows(&self.actions, self.rows(steps))?, sequences })
    }

    /// Selects some steps in any order. With memory, they must be whole unrolls. Call [`upload_all`](Self::upload_all) first.
    pub fn select(&self, model: &Model, steps: &[usize]) -> Result<Selection> {
        let present = steps.iter().filter(|&&step| self.is_present(step));
        let all = DeviceSteps {
            observations: share(self.uploaded.as_ref().expect("the observations are uploaded"))?,
            actions: self.actions.shallow_clone(),
            sequences: self.sequences(model, steps.iter().copied())?,
        };
        Ok(Selection { all, rows: host::index(present.map(|&step| self.rows_before[step]), model.backend.device)? })
    }

    /// Describes the steps of whole unrolls to a model with memory.
    fn sequences(&self, model: &Model, steps: impl Iterator<Item = usize> + Clone) -> Result<Option<Sequences>> {
        let Unrolls { schema: Schema { length, state_size, .. }, state, endings, .. } = self.unrolls;
        if *state_size == 0 {
            return Ok(None);
        }
        let states =
            steps.clone().step_by(*length).flat_map(|step| &state[step / length * state_size..][..*state_size]);
        let state = upload_matrix(model, &states.copied().collect::<Vec<_>>(), *state_size)?;
        let keep: Vec<_> = steps.clone().map(|step| step % length == 0 || !endings[step - 1].ends()).collect();
        let mut sequences = Sequences::new(state, &keep, keep.len() / length, model.backend)?;
        if self.padding() > 0 {
            let present = steps.enumerate().filter(|&(_, step)| self.is_present(step));
            sequences.positions = Some(host::index(present.map(|(position, _)| position), model.backend.device)?);
        }
        Ok(Some(sequences))
    }
}

/// Some rows of a batch, which are still to be gathered on the device.
pub struct Selection {
    /// The observations and actions of all rows, with the sequences of the selected ones.
    all: DeviceSteps,
    pub rows: Tensor,
}

tensors!(Selection { all, rows });

impl Selection {
    pub fn gather(&self) -> Result<DeviceSteps> {
        let (Self { all, rows }, sequences) = (self, share(&self.all.sequences)?);
        let select = |tensor: &Tensor| Ok(tensor.f_index_select(0, rows)?);
        Ok(DeviceSteps { observations: all.observations.select(select)?, actions: select(&all.actions)?, sequences })
    }
}

fn micro_batch_size(model: &Model, training: &Training) -> usize {
    let Schema { length, state_size, .. } = model.network.schema;
    let allowed = training.micro_batch_size.unwrap_or(training.batch_size) as usize;
    let images = model.network.inputs.streams.iter().filter_map(|stream| stream.kind.image());
    let pixels: usize = images.map(|image| image.height * image.width).sum();
    // With memory, each pass goes through time step by step, so small passes would cost more than the cache saves.
    match CACHED_PIXELS.checked_div(pixels) {
        Some(steps) if model.backend.kernels && state_size == 0 => allowed.min(steps.max(1).next_multiple_of(length)),
        _ => allowed,
    }
}

fn upload_matrix(model: &Model, values: &[f32], width: usize) -> Result<Tensor> {
    Ok(model.tensor(values)?.f_view([(values.len() / width) as i64, width as i64])?)
}

fn upload_actions(model: &Model, unrolls: &Unrolls, row_count: usize) -> Result<Tensor> {
    let width = unrolls.schema.action_width;
    if row_count == unrolls.steps() {
        return upload_matrix(model, &unrolls.actions, width);
    }
    let present = unrolls.actions.chunks(width).zip(&unrolls.endings).filter(|(_, ending)| **ending != Ending::Absent);
    upload_matrix(model, &present.flat_map(|(action, _)| action).copied().collect::<Vec<_>>(), width)
}
