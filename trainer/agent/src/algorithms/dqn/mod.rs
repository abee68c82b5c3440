//! DQN (Mnih et al., 2015), with double Q-learning, dueling heads, n-step returns and prioritized replay.

use rljob_config::{Settings, settings};
use rljob_core::{counters::Counters, unrolls::Unrolls};
use rljob_replay::ItemKind;
use tch::{Kind, Reduction, Tensor};

use super::{
    off_policy::Transitions,
    q_learning::{Loss, NetworkShape, Networks, QNetwork, Variant, greedy_actions},
};
use crate::{error::Result, nn::Mode};

#[derive(Clone)]
pub struct Dqn(pub settings::Dqn);

impl Dqn {
    /// Returns the target network's value of the best action in each next observation.
    fn next_values(&self, Networks { network, online, target }: &Networks<'_>, batch: &Transitions) -> Result<Tensor> {
        let _guard = tch::no_grad_guard();
        let inputs = network.preprocessor.prepare(&batch.next_observations)?;
        let values = |parameters| network.heads(parameters, &network.encode(parameters, &inputs, Mode::Evaluation)?);
        let target_values = values(target)?;
        let selecting = if self.0.double_q { values(online)? } else { target_values.shallow_clone() };
        let best = greedy_actions(&selecting, batch.next_observations.forbidden.as_ref())?;
        Ok(target_values.f_gather(1, &best, false)?.f_view([-1])?)
    }
}

impl Variant for Dqn {
    type Batch = Transitions;

    const ONLY_SHRINKS_OBSERVATIONS: bool = true;

    fn upload(&self, network: &QNetwork, items: &Unrolls) -> Result<Transitions> {
        Transitions::upload(&network.preprocessor, items)
    }

    fn loss(&self, networks: &Networks<'_>, batch: &Transitions) -> Result<Loss> {
        let targets = batch.targets(&self.next_values(networks, batch)?)?;
        let values = networks.network.values(networks.online, &batch.observations, Mode::Training)?;
        let values = values.f_gather(1, &batch.actions.f_to_kind(Kind::Int64)?, false)?.f_view([-1])?;
        let losses = values.f_huber_loss(&targets, Reduction::None, 1.)?;
        let values = values.f_detach()?;
        Ok(Loss { sum: losses.f_dot(&batch.weights)?, values: values.f_sum(None)?, errors: targets.f_sub(&values)? })
    }

    fn shared_epsilon(&self, counters: Counters) -> f64 {
        let settings::Dqn { epsilon, epsilon_steps, .. } = self.0;
        let remaining = epsilon_steps.saturating_sub(counters.env_steps) as f64 / epsilon_steps.max(1) as f64;
        epsilon + (1. - epsilon) * remaining
    }

    fn network_shape(&self, _: &Settings) -> NetworkShape {
        NetworkShape {
            flat_widths: &[256, 256],
            head_widths: Vec::new(),
            dueling: self.0.dueling,
            previous_reward: false,
        }
    }

    fn items(&self) -> ItemKind {
        ItemKind::Transition { n_steps: self.0.n_steps as usize }
    }

    fn target_update_period(&self) -> u32 {
        self.0.target_update_period
    }
}
