//! R2D2 (Kapturowski et al., 2019): recurrent double Q-learning on replayed sequences, with a stored state and a burn-in.

mod returns;
mod sequences;

use rljob_config::{Settings, settings};
use rljob_core::unrolls::Unrolls;
use rljob_replay::ItemKind;
use tch::{Kind, Tensor};

use self::{
    returns::{DeviceTargets, Targets},
    sequences::SequenceBatch,
};
use super::q_learning::{Loss, NetworkShape, Networks, QNetwork, Variant, greedy_actions};
use crate::{error::Result, host, nn::Mode, tensors};

#[derive(Clone)]
pub struct R2d2(pub settings::R2d2);

/// Some sequences on the device. The vectors have a value for each step that has a loss.
pub struct Batch {
    sequences: SequenceBatch,
    targets: DeviceTargets,
    /// The position of each step's action among the flattened values.
    taken: Tensor,
    weights: Tensor,
    shares_of_items: Tensor,
    positions: Tensor,
    /// NaN for each step of the items, padding included.
    unknown_errors: Tensor,
}

tensors!(Batch { sequences, targets, taken, weights, shares_of_items, positions, unknown_errors });

impl Variant for R2d2 {
    type Batch = Batch;

    fn upload(&self, network: &QNetwork, items: &Unrolls) -> Result<Batch> {
        let (burn_in, device) = (self.0.burn_in as usize, network.preprocessor.backend.device);
        let steps = Targets::new(items, burn_in, self.0.n_steps as usize);
        let taken = steps.iter().map(|step| step.row * network.actions + items.actions[step.position] as usize);
        let per_step = |value: fn(&returns::Step) -> f64| {
            network.preprocessor.tensor(&steps.iter().map(value).collect::<Vec<_>>())
        };
        Ok(Batch {
            sequences: SequenceBatch::upload(network, items, burn_in)?,
            targets: steps.upload(device)?,
            taken: host::index(taken, device)?,
            weights: per_step(|step| 0.5 * step.weight)?,
            shares_of_items: per_step(|step| step.share_of_item)?,
            positions: host::index(steps.iter().map(|step| step.position), device)?,
            unknown_errors: Tensor::f_full([items.steps() as i64], f64::NAN, (Kind::Double, device))?,
        })
    }

    fn loss(&self, Networks { network, online, target }: &Networks<'_>, batch: &Batch) -> Result<Loss> {
        let target_values = tch::no_grad(|| batch.sequences.values(network, target, Mode::Evaluation))?;
        let values = batch.sequences.values(network, online, Mode::Training)?;
        let best = greedy_actions(&values.f_detach()?, batch.sequences.forbidden())?;
        let targets = batch.targets.bootstrap(&target_values.f_gather(1, &best, false)?.f_view([-1])?)?;
        let values = values.f_view([-1])?.f_index_select(0, &batch.taken)?;
        let errors = targets.f_to_kind(online.backend.kind)?.f_sub(&values)?;
        Ok(Loss {
            sum: errors.f_square()?.f_dot(&batch.weights)?,
            values: values.f_detach()?.f_dot(&batch.shares_of_items)?,
            errors: batch.unknown_errors.f_index_copy(
                0,
                &batch.positions,
                &errors.f_detach()?.f_to_kind(Kind::Double)?,
            )?,
        })
    }

    /// The paper gives environment `i` of `N` the exponent `1 + 7 i / (N - 1)`. Here `N` can change, so `i / (N - 1)` is
    /// replaced by a sequence whose first `N` terms are always spread evenly: 0, 1, 1/2, 1/4, 3/4, 1/8 and so on.
    fn own_epsilon(&self, env_id: u64) -> f64 {
        let position = match env_id {
            0 | 1 => env_id as f64,
            _ => (env_id - 1).reverse_bits() as f64 / 2f64.powi(64),
        };
        self.0.epsilon.powf(1. + self.0.epsilon_exponent * position)
    }

    fn first_errors(&self, settings: &Settings, unrolls: &Unrolls) -> Result<Vec<f32>> {
        returns::acting_errors(settings, unrolls, self.0.n_steps as usize)
    }

    fn network_shape(&self, settings: &Settings) -> NetworkShape {
        let head_widths = vec![settings.model.memory_size as usize];
        NetworkShape { flat_widths: &[64], head_widths, dueling: true, previous_reward: self.0.previous_reward }
    }

    fn items(&self) -> ItemKind {
        ItemKind::Sequence { burn_in: self.0.burn_in as usize }
    }

    fn target_update_period(&self) -> u32 {
        self.0.target_update_period
    }
}
