//! R2D2 (Kapturowski et al., 2019): recurrent double Q-learning on replayed sequences, with a stored state and a burn-in.

mod returns;
mod sequences;

use rljob_config::{Settings, settings};
use rljob_core::unrolls::Unrolls;
use rljob_replay::ItemKind;
use tch::{Kind, Tensor};

use self::{returns::Targets, sequences::SequenceBatch};
use super::q_learning::{Loss, NetworkShape, Networks, Variant, greedy_actions};
use crate::{error::Result, host, nn::Mode};

#[derive(Clone)]
pub struct R2d2(pub settings::R2d2);

impl Variant for R2d2 {
    fn loss(&self, Networks { network, online, target }: &Networks<'_>, items: &Unrolls) -> Result<Loss> {
        let (burn_in, device) = (self.0.burn_in as usize, online.backend.device);
        let batch = SequenceBatch::upload(network, items, burn_in)?;
        let target_values = tch::no_grad(|| batch.values(network, target, Mode::Evaluation))?;
        let values = batch.values(network, online, Mode::Training)?;

        let steps = Targets::new(items, burn_in, self.0.n_steps as usize);
        let best = greedy_actions(&values.f_detach()?, batch.forbidden())?;
        let targets = steps.bootstrap(&target_values.f_gather(1, &best, false)?.f_view([-1])?)?;
        let taken = steps.iter().map(|step| step.row * network.actions + items.actions[step.position] as usize);
        let values = values.f_view([-1])?.f_index_select(0, &host::index(taken, device)?)?;
        let errors = targets.f_to_kind(online.backend.kind)?.f_sub(&values)?;

        let per_step = |value: fn(&returns::Step) -> f64| {
            network.preprocessor.tensor(&steps.iter().map(value).collect::<Vec<_>>())
        };
        let positions = host::index(steps.iter().map(|step| step.position), device)?;
        let unknown = Tensor::f_full([items.steps() as i64], f64::NAN, (Kind::Double, device))?;
        Ok(Loss {
            sum: errors.f_square()?.f_dot(&per_step(|step| 0.5 * step.weight)?)?,
            values: values.f_detach()?.f_dot(&per_step(|step| step.share_of_item)?)?,
            errors: unknown.f_index_copy(0, &positions, &errors.f_detach()?.f_to_kind(Kind::Double)?)?,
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
