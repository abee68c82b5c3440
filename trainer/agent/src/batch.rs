//! A rank's share of a batch, copied to its device once.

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
    network::Recall,
    observations::Observations,
    returns::Step,
};

pub struct Batch<'a> {
    unrolls: &'a Unrolls,
    training: &'a Training,
    /// Each step's packed observation.
    pub observations: Vec<&'a [u8]>,
    whole: Sample,
    /// The steps that are bootstrapped from an observation that no step here acts on: those that are truncated,
    /// and those that end an unroll in the middle of an episode.
    cut_steps: Vec<usize>,
    /// What follows each of `cut_steps`.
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
        let row = |index: usize| &unrolls.observations[index * observation_bytes..][..observation_bytes];
        let mut finals = unrolls.final_observations.chunks(observation_bytes);
        let (mut observations, mut cut_steps, mut sequels) = (Vec::with_capacity(unrolls.steps()), vec![], vec![]);
        for (unroll, endings) in unrolls.endings.chunks(length).enumerate() {
            for (time, ending) in endings.iter().enumerate() {
                let step = unroll * length + time;
                observations.push(row(step + unroll));
                let sequel = match ending {
                    Ending::Truncated => finals.next(),
                    Ending::Continues if time + 1 == length => Some(row(step + unroll + 1)),
                    Ending::Continues | Ending::Terminated | Ending::Absent => None,
                };
                cut_steps.extend(sequel.map(|_| step));
                sequels.extend(sequel);
            }
        }
        let matrix = |values: &[f32], height: usize, width: usize| {
            Result::<_>::Ok(model.tensor(values)?.f_view([height as i64, width as i64])?)
        };
        let recall = (state_size > 0).then(|| {
            let keep = |step: usize| f32::from(step.is_multiple_of(length) || !unrolls.endings[step - 1].ends());
            let keep = model.tensor(&(0..unrolls.steps()).map(keep).collect::<Vec<_>>())?;
            Result::<_>::Ok(Recall { state: matrix(&unrolls.state, unrolls.count(), state_size)?, keep: Some(keep) })
        });
        let whole = Sample {
            observations: model.upload(&observations)?,
            actions: matrix(&unrolls.actions, unrolls.steps(), action_width)?,
            recall: recall.transpose()?,
        };
        Ok(Self { unrolls, training, observations, whole, cut_steps, sequels: model.upload(&sequels)? })
    }

    /// The most steps in one pass through the network: a whole number of unrolls.
    pub fn micro_batch_size(&self) -> usize {
        self.training.micro_batch_size.unwrap_or(self.training.batch_size) as usize
    }

    /// Runs of steps that cover the share.
    pub fn micro_batches(&self) -> impl Iterator<Item = Range<usize>> + use<> {
        let (steps, size) = (self.unrolls.steps(), self.micro_batch_size());
        (0..steps).step_by(size).map(move |start| start..steps.min(start + size))
    }

    /// Some steps in any order, which `index` has on the device. With memory they must be whole unrolls.
    pub fn pick(&self, index: &Tensor) -> Result<Sample> {
        let length = self.unrolls.shape.length as i64;
        let of_unrolls = |tensor: &Tensor| {
            let unrolls = index.f_slice(0, 0, None, length)?.f_floor_divide_scalar(length)?;
            Ok(tensor.f_index_select(0, &unrolls)?)
        };
        self.select(|tensor| Ok(tensor.f_index_select(0, index)?), of_unrolls)
    }

    fn select(
        &self,
        of_steps: impl Fn(&Tensor) -> Result<Tensor>,
        of_unrolls: impl Fn(&Tensor) -> Result<Tensor>,
    ) -> Result<Sample> {
        let Sample { observations, actions, recall } = &self.whole;
        let recall = recall.as_ref().map(|Recall { state, keep }| {
            Result::<_>::Ok(Recall { state: of_unrolls(state)?, keep: keep.as_ref().map(&of_steps).transpose()? })
        });
        Ok(Sample {
            observations: observations.select(&of_steps)?,
            actions: of_steps(actions)?,
            recall: recall.transpose()?,
        })
    }

    /// Runs the model over one of [`micro_batches`](Self::micro_batches), and gives what returns are made from.
    pub fn replay<'m>(&self, model: &'m Model, steps: Range<usize>) -> Result<(Evaluation<'m>, Vec<Step>)> {
        let length = self.unrolls.shape.length;
        let unrolls = steps.start / length..steps.end / length;
        let sample = self.select(|tensor| rows(tensor, steps.clone()), |tensor| rows(tensor, unrolls.clone()))?;
        let evaluation = model.evaluate(&sample)?;
        let mut bootstraps = self.bootstraps(model, steps.clone(), &evaluation)?.into_iter();
        let (values, log_probs) = (model.read_values(&evaluation.values)?, host::read::<f64>(&evaluation.log_probs)?);

        let clip = self.training.reward_clip.unwrap_or(f64::INFINITY);
        let mut trajectory = Vec::with_capacity(steps.len());
        for unroll in 0..unrolls.len() {
            for at in unroll * length..(unroll + 1) * length {
                let (step, last) = (steps.start + at, at + 1 == (unroll + 1) * length);
                let ending = self.unrolls.endings[step];
                let continues = !ending.ends() && !last;
                let next_value = match ending {
                    Ending::Terminated | Ending::Absent => 0.,
                    _ if continues => values[at + 1],
                    _ => bootstraps.next().expect("each cut step has a sequel"),
                };
                trajectory.push(Step {
                    reward: f64::from(self.unrolls.rewards[step]).clamp(-clip, clip) * self.training.reward_scale,
                    value: values[at],
                    next_value,
                    continues,
                    ratio: (log_probs[at] - f64::from(self.unrolls.log_probs[step])).exp(),
                });
            }
        }
        Ok((evaluation, trajectory))
    }

    /// The value of each sequel among `steps`, from the recurrent state that its step left behind.
    fn bootstraps(&self, model: &Model, steps: Range<usize>, evaluation: &Evaluation<'_>) -> Result<Vec<f64>> {
        let [start, end] = [steps.start, steps.end].map(|bound| self.cut_steps.partition_point(|&step| step < bound));
        if start == end {
            return Ok(Vec::new());
        }
        let _guard = tch::no_grad_guard();
        let recall = evaluation.states.as_ref().map(|states| {
            let index = host::index(self.cut_steps[start..end].iter().map(|step| step - steps.start), model.device)?;
            Result::<_>::Ok(Recall { state: states.f_index_select(0, &index)?, keep: None })
        });
        let sequels = self.sequels.select(|tensor| rows(tensor, start..end))?;
        model.read_values(&model.forward(&sequels, recall.transpose()?.as_ref())?.values)
    }
}
