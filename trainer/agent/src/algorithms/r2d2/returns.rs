//! R2D2's n-step targets. Values are learnt on the scale of `h(x) = sign(x) (sqrt(|x| + 1) - 1) + 0.001 x`, in place of
//! clipping rewards (Pohlen et al., 2018). The inverse loses digits in f32, so targets are computed in f64.

use rljob_config::Settings;
use rljob_core::{env::Ending, unrolls::Unrolls};
use rljob_replay::{DISCOUNT, WEIGHT};
use tch::{Device, Kind, Tensor};

use super::sequences::part_lengths;
use crate::{algorithms::q_learning::ACTING_VALUES, error::Result, host, tensors};

const EPSILON: f64 = 1e-3;

fn rescale(values: &Tensor) -> Result<Tensor> {
    let root = values.f_abs()?.f_add_scalar(1.)?.f_sqrt()?.f_sub_scalar(1.)?;
    Ok(values.f_sign()?.f_mul(&root)?.f_add(&values.f_mul_scalar(EPSILON)?)?)
}

fn unscale(values: &Tensor) -> Result<Tensor> {
    let radicand = values.f_abs()?.f_add_scalar(1. + EPSILON)?.f_mul_scalar(4. * EPSILON)?.f_add_scalar(1.)?;
    let root = radicand.f_sqrt()?.f_sub_scalar(1.)?.f_div_scalar(2. * EPSILON)?;
    Ok(values.f_sign()?.f_mul(&root.f_square()?.f_sub_scalar(1.)?)?)
}

/// One step that has a loss.
pub struct Step {
    /// Its index among the steps of the batch, padding included.
    pub position: usize,
    /// Its row among the values, which have one more row for each item than it has trained steps.
    pub row: usize,
    pub weight: f64,
    /// One over the number of its item's trained steps.
    pub share_of_item: f64,
    sum: f64,
    discount: f64,
    bootstrap_row: usize,
}

pub struct Targets(Vec<Step>);

impl Targets {
    /// Near the end of an item, fewer than `n_steps` rewards are summed.
    pub fn new(items: &Unrolls, burn_in: usize, n_steps: usize) -> Self {
        let (discounts, weights) = (items.extras.get::<f64>(DISCOUNT), items.extras.get::<f32>(WEIGHT));
        let mut steps = Vec::new();
        for (item, [_, length]) in part_lengths(items, burn_in).enumerate() {
            for index in 0..length {
                let (position, row) = (item * items.schema.length + burn_in + index, steps.len() + item);
                let count = n_steps.min(length - index);
                let (sum, discount) = (position..position + count).fold((0., 1.), |(sum, discount), at| {
                    (sum + discount * f64::from(items.rewards[at]), discount * discounts[at])
                });
                let (weight, share_of_item) = (weights[position].into(), 1. / length as f64);
                steps.push(Step { position, row, weight, share_of_item, sum, discount, bootstrap_row: row + count });
            }
        }
        Self(steps)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Step> {
        self.0.iter()
    }

    pub fn upload(&self, device: Device) -> Result<DeviceTargets> {
        let column = |field: fn(&Step) -> f64| host::vector(&self.iter().map(field).collect::<Vec<_>>(), device);
        let rows = host::index(self.iter().map(|step| step.bootstrap_row), device)?;
        Ok(DeviceTargets { sums: column(|step| step.sum)?, discounts: column(|step| step.discount)?, rows })
    }
}

pub struct DeviceTargets {
    sums: Tensor,
    discounts: Tensor,
    rows: Tensor,
}

tensors!(DeviceTargets { sums, discounts, rows });

impl DeviceTargets {
    /// Returns each step's target in f64, given the rescaled value of each row's best action.
    pub fn bootstrap(&self, best_values: &Tensor) -> Result<Tensor> {
        let values = unscale(&best_values.f_index_select(0, &self.rows)?.f_to_kind(Kind::Double)?)?;
        rescale(&self.sums.f_add(&self.discounts.f_mul(&values)?)?)
    }
}

/// Returns the TD errors of new unrolls under the values with which the policy acted. A step gets NaN if the policy has
/// valued nothing that follows it.
pub fn acting_errors(settings: &Settings, unrolls: &Unrolls, n_steps: usize) -> Result<Vec<f32>> {
    let (acting_values, _) = unrolls.extras.get::<f32>(ACTING_VALUES).as_chunks::<2>();
    let target = |position: usize| {
        let (mut sum, mut discount, mut known) = (0., 1., None);
        let end = (position + 1).next_multiple_of(unrolls.schema.length);
        for at in position..end.min(position + n_steps) {
            sum += discount * settings.training.shape_reward(unrolls.rewards[at]);
            discount *= settings.loss.discount;
            match unrolls.endings[at] {
                Ending::Terminated => return Some((sum, 0., at)),
                Ending::Continues if at + 1 < end && unrolls.endings[at + 1] != Ending::Absent => {
                    known = Some((sum, discount, at + 1));
                }
                _ => break,
            }
        }
        known
    };
    let step = |position: usize| {
        let (sum, discount, bootstrap_row) = target(position).unwrap_or((f64::NAN, 0., position));
        Step { position, row: position, weight: 1., share_of_item: 1., sum, discount, bootstrap_row }
    };
    let [taken, best] = [0, 1].map(|column| acting_values.iter().map(|pair| pair[column]).collect::<Vec<_>>());
    let targets = Targets((0..unrolls.steps()).map(step).collect())
        .upload(Device::Cpu)?
        .bootstrap(&Tensor::f_from_slice(&best)?)?;
    Ok(Vec::try_from(targets.f_to_kind(Kind::Float)?.f_sub(&Tensor::f_from_slice(&taken)?)?)?)
}
