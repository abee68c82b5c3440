//! A rank's share of a batch, copied to its device once: observations as their micro-batch comes up, so that the
//! copy overlaps the work on the one before.
//!
//! [Absent](Ending::Absent) steps are left behind: each of the others has a row, and only rows reach the model.

use std::ops::Range;

use rljob_config::settings::Training;
use rljob_core::{
    env::Ending,
    unrolls::{Shape, Unrolls},
};
use tch::{Kind, Tensor};

use crate::{
    error::{AgentError, Result},
    host::{self, rows},
    model::{Evaluation, Model, Sample},
    network::{Mode, Recall},
    observations::Observations,
    returns::{Scan, Steps},
};

/// A CPU convolves about this many pixels at a time, so that what the backward pass needs is still in its cache.
const CACHED_PIXELS: usize = 128 * 84 * 84;

pub struct Batch<'a> {
    unrolls: &'a Unrolls,
    training: &'a Training,
    /// The most steps in one pass through the network: a whole number of unrolls.
    pub micro_batch_size: usize,
    /// For each step, and for the end, how many rows come before it.
    rows_before: Vec<usize>,
    /// Each row's packed observation.
    pub observations: Vec<&'a [u8]>,
    /// All of them on the device, for an algorithm that makes several passes.
    resident: Option<Observations>,
    actions: Tensor,
    /// It covers all steps.
    recall: Option<Recall>,
    /// The rows that are bootstrapped from an observation that no step here acts on: those that are truncated,
    /// and those that end an unroll, or come before its padding, in the middle of an episode.
    cut_rows: Vec<usize>,
    /// What follows each of `cut_rows`.
    sequels: Vec<&'a [u8]>,
}

impl<'a> Batch<'a> {
    pub fn new(model: &Model, training: &'a Training, unrolls: &'a Unrolls) -> Result<Self> {
        let shape = model.network.shape(training);
        if unrolls.shape != shape {
            return Err(AgentError::Input(format!("unrolls have {:?}, but the job has {shape:?}", unrolls.shape)));
        }
        unrolls.check(unrolls.count())?;

        let Shape { length, observation_bytes, action_width, state_size } = shape;
        let seen = |index: usize| &unrolls.observations[index * observation_bytes..][..observation_bytes];
        let mut finals = unrolls.final_observations.chunks(observation_bytes);
        let (mut observations, mut cut_rows, mut sequels) = (Vec::with_capacity(unrolls.steps()), vec![], vec![]);
        let mut rows_before = Vec::with_capacity(unrolls.steps() + 1);
        for (unroll, endings) in unrolls.endings.chunks(length).enumerate() {
            for (time, ending) in endings.iter().enumerate() {
                let index = unroll * (length + 1) + time;
                rows_before.push(observations.len());
                let sequel = match ending {
                    Ending::Absent => continue,
                    Ending::Truncated => finals.next(),
                    Ending::Continues if endings.get(time + 1).is_none_or(|next| *next == Ending::Absent) => {
                        Some(seen(index + 1))
                    }
                    Ending::Continues | Ending::Terminated | Ending::Pending => None,
                };
                cut_rows.extend(sequel.map(|_| observations.len()));
                sequels.extend(sequel);
                observations.push(seen(index));
            }
        }
        rows_before.push(observations.len());

        let matrix = |values: &[f32], width: usize| {
            Result::<_>::Ok(model.tensor(values)?.f_view([(values.len() / width) as i64, width as i64])?)
        };
        let actions = if observations.len() == unrolls.steps() {
            matrix(&unrolls.actions, action_width)?
        } else {
            let present =
                unrolls.actions.chunks(action_width).zip(&unrolls.endings).filter(|pair| *pair.1 != Ending::Absent);
            matrix(&present.flat_map(|pair| pair.0).copied().collect::<Vec<_>>(), action_width)?
        };
        let recall = (state_size > 0).then(|| {
            let keep = |step: usize| f32::from(step.is_multiple_of(length) || !unrolls.endings[step - 1].ends());
            let keep = model.tensor(&(0..unrolls.steps()).map(keep).collect::<Vec<_>>())?;
            Result::<_>::Ok(Recall { keep: Some(keep), ..Recall::new(matrix(&unrolls.state, state_size)?) })
        });
        let recall = recall.transpose()?;
        let images = model.network.inputs.streams.iter().filter_map(|stream| stream.form.image());
        let pixels: usize = images.map(|image| image.height * image.width).sum();
        // With memory, each pass goes through time step by step, so narrow ones would cost more than they save.
        let cached = CACHED_PIXELS.checked_div(pixels).filter(|_| model.loops && state_size == 0);
        let allowed = training.micro_batch_size.unwrap_or(training.batch_size) as usize;
        let micro_batch_size = cached.map_or(allowed, |steps| allowed.min(steps.max(1).next_multiple_of(length)));
        Ok(Self {
            unrolls,
            training,
            micro_batch_size,
            rows_before,
            observations,
            resident: None,
            actions,
            recall,
            cut_rows,
            sequels,
        })
    }

    pub fn resident(self, model: &Model) -> Result<Self> {
        Ok(Self { resident: Some(model.upload(&self.observations)?), ..self })
    }

    pub fn is_present(&self, step: usize) -> bool {
        self.unrolls.endings[step] != Ending::Absent
    }

    /// How many steps are padding.
    pub fn absent(&self) -> usize {
        self.unrolls.steps() - self.observations.len()
    }

    /// Runs of steps that cover all rows. Each has at least one.
    pub fn micro_batches(&self) -> impl Iterator<Item = Range<usize>> {
        let (steps, size) = (self.unrolls.steps(), self.micro_batch_size);
        let runs = (0..steps).step_by(size).map(move |start| start..steps.min(start + size));
        runs.filter(|steps| !self.rows(steps).is_empty())
    }

    fn rows(&self, steps: &Range<usize>) -> Range<usize> {
        self.rows_before[steps.start]..self.rows_before[steps.end]
    }

    /// Some steps in any order, and the index of their rows. With memory they must be whole unrolls.
    /// The batch must be [`resident`](Self::resident).
    pub fn pick(&self, model: &Model, steps: &[usize]) -> Result<(Sample, Tensor)> {
        let present = steps.iter().filter(|&&step| self.is_present(step));
        let index = host::index(present.map(|&step| self.rows_before[step]), model.device)?;
        let recall = self.recall.as_ref().map(|Recall { state, keep, .. }| {
            let places = self.places(model, steps.iter().copied())?;
            let (steps, length) = (host::index(steps.iter().copied(), model.device)?, self.unrolls.shape.length as i64);
            let unrolls = steps.f_slice(0, 0, None, length)?.f_floor_divide_scalar(length)?;
            let keep = keep.as_ref().map(|keep| keep.f_index_select(0, &steps)).transpose()?;
            Result::<_>::Ok(Recall { state: state.f_index_select(0, &unrolls)?, keep, places })
        });
        let pick = |tensor: &Tensor| Ok(tensor.f_index_select(0, &index)?);
        let observations = self.resident.as_ref().expect("the batch is resident").select(pick)?;
        Ok((Sample { observations, actions: pick(&self.actions)?, recall: recall.transpose()? }, index))
    }

    /// A run of whole unrolls.
    pub fn slice(&self, model: &Model, steps: &Range<usize>) -> Result<Sample> {
        let length = self.unrolls.shape.length;
        let recall = self.recall.as_ref().map(|Recall { state, keep, .. }| {
            Result::<_>::Ok(Recall {
                state: rows(state, steps.start / length..steps.end / length)?,
                keep: keep.as_ref().map(|keep| rows(keep, steps.clone())).transpose()?,
                places: self.places(model, steps.clone())?,
            })
        });
        let observations = match &self.resident {
            Some(all) => all.select(|tensor| rows(tensor, self.rows(steps)))?,
            None => model.upload(&self.observations[self.rows(steps)])?,
        };
        Ok(Sample { observations, actions: rows(&self.actions, self.rows(steps))?, recall: recall.transpose()? })
    }

    /// See [`Recall::places`].
    fn places(&self, model: &Model, steps: impl Iterator<Item = usize>) -> Result<Option<Tensor>> {
        let places = steps.enumerate().filter(|&(_, step)| self.is_present(step)).map(|(place, _)| place);
        (self.absent() > 0).then(|| host::index(places, model.device)).transpose()
    }

    /// Runs the model over one of [`micro_batches`](Self::micro_batches), and gives what returns are made from.
    pub fn replay<'m>(&self, model: &'m Model, steps: Range<usize>, mode: Mode) -> Result<(Evaluation<'m>, Steps)> {
        let length = self.unrolls.shape.length;
        let evaluation = model.evaluate(&self.slice(model, &steps)?, mode)?;
        let _guard = tch::no_grad_guard();
        let values = model.restore(&evaluation.values)?;
        let mut known = vec![Tensor::f_zeros([1], (Kind::Double, model.device))?, values.shallow_clone()];
        let sequels = self.bootstraps(model, &steps, evaluation.states.as_ref())?;
        known.extend(sequels.map(|values| model.restore(&values)).transpose()?);

        let facts = host::vector(&self.facts(&steps), model.device)?.f_view([4, -1])?.f_unbind(0)?;
        let [rewards, continues, acted, next] = facts.try_into().expect("there are four rows");
        let steps = Steps {
            rewards,
            values,
            next_values: Tensor::f_cat(&known, 0)?.f_take(&next.f_to_kind(Kind::Int64)?)?,
            continues,
            log_ratios: evaluation.log_probs.f_sub(&acted)?,
            scan: if model.loops { Scan::Loop } else { Scan::Doubling { reach: length } },
        };
        Ok((evaluation, steps))
    }

    /// `[4, n]`: each row's reward, whether it continues, the acting log-probability, and the place of its next value in
    /// a list of 0, the rows' own values and their [`bootstraps`](Self::bootstraps).
    pub fn facts(&self, steps: &Range<usize>) -> Vec<f64> {
        let length = self.unrolls.shape.length;
        let (clip, count) = (self.training.reward_clip.unwrap_or(f64::INFINITY), self.rows(steps).len());
        let (mut facts, mut sequel) = (vec![0.; 4 * count], count);
        for (row, step) in steps.clone().filter(|&step| self.is_present(step)).enumerate() {
            let (ending, last) = (self.unrolls.endings[step], (step + 1).is_multiple_of(length));
            let continues = !ending.ends() && !last && self.is_present(step + 1);
            let cut = ending == Ending::Truncated || (!ending.ends() && !continues);
            sequel += usize::from(cut);
            facts[row] = f64::from(self.unrolls.rewards[step]).clamp(-clip, clip) * self.training.reward_scale;
            facts[count + row] = continues.into();
            facts[2 * count + row] = self.unrolls.log_probs[step].into();
            facts[3 * count + row] = if continues { row + 2 } else { usize::from(cut) * sequel } as f64;
        }
        facts
    }

    /// The value head's output for each sequel, from the recurrent state that its step left behind.
    pub fn bootstraps(&self, model: &Model, steps: &Range<usize>, states: Option<&Tensor>) -> Result<Option<Tensor>> {
        let own = self.rows(steps);
        let [start, end] = [own.start, own.end].map(|bound| self.cut_rows.partition_point(|&row| row < bound));
        if start == end {
            return Ok(None);
        }
        let recall = states.map(|states| {
            let index = host::index(self.cut_rows[start..end].iter().map(|row| row - own.start), model.device)?;
            Result::<_>::Ok(Recall::new(states.f_index_select(0, &index)?))
        });
        let sequels = model.upload(&self.sequels[start..end])?;
        Ok(Some(model.forward(&sequels, recall.transpose()?.as_ref(), Mode::Evaluation)?.values))
    }
}
