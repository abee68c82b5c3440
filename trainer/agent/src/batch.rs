//! A rank's share of a batch, copied to its device once.
//!
//! [Absent](Ending::Absent) steps are left behind: each of the others has a row, and only rows reach the model.

use std::ops::Range;

use rljob_core::{
    env::Ending,
    unrolls::{Shape, Unrolls},
};
use rljob_crds::settings::Training;
use tch::Tensor;

use crate::{
    error::{AgentError, Result},
    host::{self, rows},
    model::{Evaluation, Model, Sample},
    network::{Mode, Recall},
    observations::Observations,
    returns::Step,
};

pub struct Batch<'a> {
    unrolls: &'a Unrolls,
    training: &'a Training,
    /// For each step, and for the end, how many rows come before it.
    rows_before: Vec<usize>,
    /// Each row's packed observation.
    pub observations: Vec<&'a [u8]>,
    /// Its recall covers all steps.
    whole: Sample,
    /// The rows that are bootstrapped from an observation that no step here acts on: those that are truncated,
    /// and those that end an unroll in the middle of an episode.
    cut_rows: Vec<usize>,
    /// What follows each of `cut_rows`.
    sequels: Observations,
}

impl<'a> Batch<'a> {
    pub fn new(model: &Model, training: &'a Training, unrolls: &'a Unrolls) -> Result<Self> {
        let shape = Shape {
            length: training.unroll_length as usize,
            observation_bytes: model.network.inputs.bytes,
            action_width: model.network.heads.layout.width(),
            state_size: model.network.state_size(),
        };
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
                    Ending::Continues if time + 1 == length => Some(seen(index + 1)),
                    Ending::Continues | Ending::Terminated => None,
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
        let whole = Sample { observations: model.upload(&observations)?, actions, recall: recall.transpose()? };
        Ok(Self { unrolls, training, rows_before, observations, whole, cut_rows, sequels: model.upload(&sequels)? })
    }

    pub fn is_present(&self, step: usize) -> bool {
        self.unrolls.endings[step] != Ending::Absent
    }

    /// How many steps are padding.
    pub fn absent(&self) -> usize {
        self.unrolls.steps() - self.observations.len()
    }

    /// The most steps in one pass through the network: a whole number of unrolls.
    pub fn micro_batch_size(&self) -> usize {
        self.training.micro_batch_size.unwrap_or(self.training.batch_size) as usize
    }

    /// Runs of steps that cover all rows. Each has at least one.
    pub fn micro_batches(&self) -> impl Iterator<Item = Range<usize>> {
        let (steps, size) = (self.unrolls.steps(), self.micro_batch_size());
        let runs = (0..steps).step_by(size).map(move |start| start..steps.min(start + size));
        runs.filter(|steps| !self.rows(steps).is_empty())
    }

    fn rows(&self, steps: &Range<usize>) -> Range<usize> {
        self.rows_before[steps.start]..self.rows_before[steps.end]
    }

    /// Some steps in any order, and the index of their rows. With memory they must be whole unrolls.
    pub fn pick(&self, model: &Model, steps: &[usize]) -> Result<(Sample, Tensor)> {
        let present = steps.iter().filter(|&&step| self.is_present(step));
        let index = host::index(present.map(|&step| self.rows_before[step]), model.device)?;
        let recall = self.whole.recall.as_ref().map(|Recall { state, keep, .. }| {
            let places = self.places(model, steps.iter().copied())?;
            let (steps, length) = (host::index(steps.iter().copied(), model.device)?, self.unrolls.shape.length as i64);
            let unrolls = steps.f_slice(0, 0, None, length)?.f_floor_divide_scalar(length)?;
            let keep = keep.as_ref().map(|keep| keep.f_index_select(0, &steps)).transpose()?;
            Result::<_>::Ok(Recall { state: state.f_index_select(0, &unrolls)?, keep, places })
        });
        Ok((self.select(|tensor| Ok(tensor.f_index_select(0, &index)?), recall.transpose()?)?, index))
    }

    /// A run of whole unrolls, without a copy.
    fn slice(&self, model: &Model, steps: &Range<usize>) -> Result<Sample> {
        let length = self.unrolls.shape.length;
        let recall = self.whole.recall.as_ref().map(|Recall { state, keep, .. }| {
            Result::<_>::Ok(Recall {
                state: rows(state, steps.start / length..steps.end / length)?,
                keep: keep.as_ref().map(|keep| rows(keep, steps.clone())).transpose()?,
                places: self.places(model, steps.clone())?,
            })
        });
        self.select(|tensor| rows(tensor, self.rows(steps)), recall.transpose()?)
    }

    /// See [`Recall::places`].
    fn places(&self, model: &Model, steps: impl Iterator<Item = usize>) -> Result<Option<Tensor>> {
        let places = steps.enumerate().filter(|&(_, step)| self.is_present(step)).map(|(place, _)| place);
        (self.absent() > 0).then(|| host::index(places, model.device)).transpose()
    }

    fn select(&self, pick: impl Fn(&Tensor) -> Result<Tensor>, recall: Option<Recall>) -> Result<Sample> {
        Ok(Sample { observations: self.whole.observations.select(&pick)?, actions: pick(&self.whole.actions)?, recall })
    }

    /// Runs the model over one of [`micro_batches`](Self::micro_batches), and gives what returns are made from.
    pub fn replay<'m>(&self, model: &'m Model, steps: Range<usize>, mode: Mode) -> Result<(Evaluation<'m>, Vec<Step>)> {
        let (length, rows) = (self.unrolls.shape.length, self.rows(&steps));
        let evaluation = model.evaluate(&self.slice(model, &steps)?, mode)?;
        let mut bootstraps = self.bootstraps(model, rows.clone(), &evaluation)?.into_iter();
        let (values, log_probs) = (model.read_values(&evaluation.values)?, host::read::<f64>(&evaluation.log_probs)?);

        let clip = self.training.reward_clip.unwrap_or(f64::INFINITY);
        let mut trajectory = Vec::with_capacity(rows.len());
        for first in steps.step_by(length) {
            for step in (first..first + length).filter(|&step| self.is_present(step)) {
                let (row, ending, last) = (trajectory.len(), self.unrolls.endings[step], step + 1 == first + length);
                let continues = !ending.ends() && !last && self.is_present(step + 1);
                let next_value = if continues {
                    values[row + 1]
                } else if ending == Ending::Truncated || (last && !ending.ends()) {
                    bootstraps.next().expect("each cut row has a sequel")
                } else {
                    0.
                };
                trajectory.push(Step {
                    reward: f64::from(self.unrolls.rewards[step]).clamp(-clip, clip) * self.training.reward_scale,
                    value: values[row],
                    next_value,
                    continues,
                    ratio: (log_probs[row] - f64::from(self.unrolls.log_probs[step])).exp(),
                });
            }
        }
        Ok((evaluation, trajectory))
    }

    /// The value of each sequel among the rows `own`, from the recurrent state that its step left behind.
    fn bootstraps(&self, model: &Model, own: Range<usize>, evaluation: &Evaluation<'_>) -> Result<Vec<f64>> {
        let [start, end] = [own.start, own.end].map(|bound| self.cut_rows.partition_point(|&row| row < bound));
        if start == end {
            return Ok(Vec::new());
        }
        let _guard = tch::no_grad_guard();
        let recall = evaluation.states.as_ref().map(|states| {
            let index = host::index(self.cut_rows[start..end].iter().map(|row| row - own.start), model.device)?;
            Result::<_>::Ok(Recall::new(states.f_index_select(0, &index)?))
        });
        let sequels = self.sequels.select(|tensor| rows(tensor, start..end))?;
        model.read_values(&model.forward(&sequels, recall.transpose()?.as_ref(), Mode::Evaluation)?.values)
    }
}
