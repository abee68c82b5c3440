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
use tch::{Kind, Tensor};

use super::{
    model::{DeviceSteps, Evaluation, Model},
    network::LOG_PROB,
    returns::Trajectory,
};
use crate::{
    error::{AgentError, Result},
    host::{self, rows},
    nn::{Mode, Observations, Sequences},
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
    /// Each row's packed observation.
    pub observations: Vec<&'a [u8]>,
    /// The same observations on the device, after [`upload_all`](Self::upload_all).
    uploaded: Option<Observations>,
    /// `[rows, action_width]`.
    actions: Tensor,
    /// The sequences of all steps, if the model has memory.
    sequences: Option<Sequences>,
    /// The rows whose next observation has no row: those that are truncated, and those that end an unroll, or come before
    /// its padding, in the middle of an episode.
    bootstrap_rows: Vec<usize>,
    /// The next observation of each of `bootstrap_rows`.
    bootstrap_observations: Vec<&'a [u8]>,
}

impl<'a> Batch<'a> {
    pub fn new(model: &Model, training: &Training, unrolls: &'a Unrolls) -> Result<Self> {
        let schema = &model.network.schema;
        if unrolls.schema != *schema {
            return Err(AgentError::Input(format!("unrolls have {:?}, but the job has {schema:?}", unrolls.schema)));
        }
        unrolls.check(unrolls.count())?;

        let Schema { length, observation_bytes, .. } = *schema;
        let observation = |index: usize| &unrolls.observations[index * observation_bytes..][..observation_bytes];
        let mut final_observations = unrolls.final_observations.chunks(observation_bytes);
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
            sequences: (schema.state_size > 0).then(|| upload_sequences(model, unrolls)).transpose()?,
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

    /// Runs the model on one of the [`micro_batches`](Self::micro_batches). Also returns the inputs of its returns.
    pub fn evaluate<'m>(
        &self,
        model: &'m Model,
        steps: Range<usize>,
        mode: Mode,
    ) -> Result<(Evaluation<'m>, Trajectory)> {
        let evaluation = model.evaluate(&self.slice(model, &steps)?, mode)?;
        let _guard = tch::no_grad_guard();
        let device = model.backend.device;
        let values = model.denormalize(&evaluation.values)?;
        let mut all_values = vec![Tensor::f_zeros([1], (Kind::Double, device))?, values.shallow_clone()];
        if let Some(bootstrap_values) = self.bootstrap_values(model, &steps, evaluation.states.as_ref())? {
            all_values.push(model.denormalize(&bootstrap_values)?);
        }

        let table = host::vector(&self.step_table(&steps), device)?.f_view([4, -1])?.f_unbind(0)?;
        let [rewards, continues, behavior_log_probs, next_indices] = table.try_into().expect("the table has four rows");
        let trajectory = Trajectory {
            rewards,
            values,
            next_values: Tensor::f_cat(&all_values, 0)?.f_take(&next_indices.f_to_kind(Kind::Int64)?)?,
            continues,
            log_ratios: evaluation.log_probs.f_sub(&behavior_log_probs)?,
            unroll_length: self.unrolls.schema.length,
            backend: model.backend,
        };
        Ok((evaluation, trajectory))
    }

    /// Returns a `[4, n]` table, so that one upload carries all of it. For each row it has the reward, whether the next
    /// row continues it, the behavior policy's log-probability, and the index of its next value in the list of 0, the rows'
    /// values and their [`bootstrap_values`](Self::bootstrap_values).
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

    /// Returns the value head's output for the bootstrap observations of these steps. `states` has the recurrent state
    /// after each of their rows.
    pub fn bootstrap_values(
        &self,
        model: &Model,
        steps: &Range<usize>,
        states: Option<&Tensor>,
    ) -> Result<Option<Tensor>> {
        let rows = self.rows(steps);
        let [start, end] = [rows.start, rows.end].map(|bound| self.bootstrap_rows.partition_point(|&row| row < bound));
        if start == end {
            return Ok(None);
        }
        let mut sequences = None;
        if let Some(states) = states {
            let index =
                host::index(self.bootstrap_rows[start..end].iter().map(|row| row - rows.start), model.backend.device)?;
            sequences = Some(Sequences::single_steps(states.f_index_select(0, &index)?));
        }
        let observations = model.upload(&self.bootstrap_observations[start..end])?;
        Ok(Some(model.forward(&observations, sequences.as_ref(), Mode::Evaluation)?.values))
    }

    /// Returns a range of whole unrolls on the device.
    pub fn slice(&self, model: &Model, steps: &Range<usize>) -> Result<DeviceSteps> {
        let length = self.unrolls.schema.length;
        let mut sequences = None;
        if let Some(Sequences { state, keep, .. }) = &self.sequences {
            sequences = Some(Sequences {
                state: rows(state, steps.start / length..steps.end / length)?,
                keep: keep.as_ref().map(|keep| rows(keep, steps.clone())).transpose()?,
                positions: self.positions(model, steps.clone())?,
            });
        }
        let observations = match &self.uploaded {
            Some(all) => all.select(|tensor| rows(tensor, self.rows(steps)))?,
            None => model.upload(&self.observations[self.rows(steps)])?,
        };
        Ok(DeviceSteps { observations, actions: rows(&self.actions, self.rows(steps))?, sequences })
    }

    /// Returns some steps in any order, and the index of their rows. With memory, the steps must be whole unrolls.
    /// Call [`upload_all`](Self::upload_all) first.
    pub fn gather(&self, model: &Model, steps: &[usize]) -> Result<(DeviceSteps, Tensor)> {
        let device = model.backend.device;
        let present = steps.iter().filter(|&&step| self.is_present(step));
        let row_index = host::index(present.map(|&step| self.rows_before[step]), device)?;
        let mut sequences = None;
        if let Some(Sequences { state, keep, .. }) = &self.sequences {
            let positions = self.positions(model, steps.iter().copied())?;
            let step_index = host::index(steps.iter().copied(), device)?;
            let length = self.unrolls.schema.length as i64;
            let unroll_index = step_index.f_slice(0, 0, None, length)?.f_floor_divide_scalar(length)?;
            let keep = keep.as_ref().map(|keep| keep.f_index_select(0, &step_index)).transpose()?;
            sequences = Some(Sequences { state: state.f_index_select(0, &unroll_index)?, keep, positions });
        }
        let select = |tensor: &Tensor| Ok(tensor.f_index_select(0, &row_index)?);
        let observations = self.uploaded.as_ref().expect("the observations are uploaded").select(select)?;
        Ok((DeviceSteps { observations, actions: select(&self.actions)?, sequences }, row_index))
    }

    /// Returns [`Sequences::positions`] for these steps.
    fn positions(&self, model: &Model, steps: impl Iterator<Item = usize>) -> Result<Option<Tensor>> {
        let positions = steps.enumerate().filter(|&(_, step)| self.is_present(step)).map(|(position, _)| position);
        (self.padding() > 0).then(|| host::index(positions, model.backend.device)).transpose()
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

fn upload_sequences(model: &Model, unrolls: &Unrolls) -> Result<Sequences> {
    let keeps_state = |step: usize| step.is_multiple_of(unrolls.schema.length) || !unrolls.endings[step - 1].ends();
    let keep = model.tensor(&(0..unrolls.steps()).map(keeps_state).map(f32::from).collect::<Vec<_>>())?;
    let state = upload_matrix(model, &unrolls.state, unrolls.schema.state_size)?;
    Ok(Sequences { state, keep: Some(keep), positions: None })
}
