//! A3C (Mnih et al., 2016): A2C's update, with its gradient computed in actors and applied by one learner.

use rljob_config::settings::{self, Settings};
use rljob_core::{
    BoxError,
    policy::{Decisions, Gradient, GradientSource, Policy},
    seed::Key,
    space::Spaces,
    unrolls::{Unrolls, WrongSize},
};
use rljob_torch::{Collective, SingleRank};
use tch::{Device, Tensor};
use xxhash_rust::xxh3::xxh3_64;

use super::{
    Algorithm, Share,
    one_step::{Objective, OneStep},
};
use crate::{
    agent::{Position, Update},
    batch::Batch,
    dropout::Dropout,
    error::{AgentError, Result},
    figures::Figures,
    host,
    model::Model,
    network::Network,
    policy::{Choice, SmallPolicy, TorchPolicy},
    state::{Named, Saved},
};

/// The parameter server.
pub struct Server(pub OneStep);

impl Algorithm for Server {
    fn update(&mut self, model: &mut Model, share: Share<'_>, ranks: &mut dyn Collective) -> Result<Update> {
        self.0.update(model, share, ranks)
    }

    fn save(&self) -> Result<Named> {
        self.0.save()
    }

    fn restore(&mut self, saved: &mut Saved<'_>) -> Result<()> {
        self.0.restore(saved)
    }

    fn apply(&mut self, model: &mut Model, gradient: &Gradient, position: Position) -> Result<Update> {
        let (values, statistics) = model.gradient_size();
        WrongSize::check("the gradient", gradient.values.len(), values)?;
        WrongSize::check("the gradient's statistics", gradient.statistics.len(), statistics)?;
        let (figures, sums) = gradient.statistics.split_at(Figures::SIZE);
        let objective = &mut self.0.objective;
        objective.gradient.import(objective.settings.training.batch_size as usize, &gradient.values, figures)?;
        self.0.descend(model, &[], |_, _| sums.to_vec(), position, &mut SingleRank)
    }
}

/// An actor's side.
struct Worker {
    torch: TorchPolicy,
    /// Acts in `torch`'s place if the network is small enough.
    small: Option<SmallPolicy>,
    objective: Objective,
}

/// A policy that also differentiates A3C's loss over one whole batch.
pub fn gradient_source(settings: &Settings, spaces: &Spaces, device: Device) -> Result<Box<dyn GradientSource>> {
    let settings::Algorithm::A3c(own) = &settings.algorithm else {
        return Err(AgentError::Model("actors compute gradients only with algorithm.a3c".into()));
    };
    let torch = TorchPolicy::new(Network::new(settings, spaces, device)?, Choice::Draw, device)?;
    let small = SmallPolicy::suits(&torch.model.network, device).then(|| Network::new(settings, spaces, device));
    let small = small.transpose()?.map(|network| SmallPolicy::new(network, Choice::Draw));
    let objective = Objective::new(settings, own.lambda, None, &torch.model)?;
    Ok(Box::new(Worker { torch, small, objective }))
}

impl Policy for Worker {
    fn state_size(&self) -> usize {
        self.torch.state_size()
    }

    fn most_rows(&self) -> usize {
        self.small.as_ref().map_or(self.torch.most_rows(), Policy::most_rows)
    }

    fn load(&mut self, weights: &[f32]) -> Result<(), BoxError> {
        self.torch.load(weights)?;
        self.small.as_mut().map_or(Ok(()), |small| small.load(weights))
    }

    fn act(
        &mut self,
        observations: &[u8],
        keys: &[Key],
        state: &mut [f32],
        out: &mut Decisions,
    ) -> Result<(), BoxError> {
        match &mut self.small {
            Some(small) => small.act(observations, keys, state, out),
            None => self.torch.act(observations, keys, state, out),
        }
    }
}

impl GradientSource for Worker {
    fn gradient(&mut self, unrolls: &Unrolls, env_steps: u64, step_limit: Option<u64>) -> Result<Gradient, BoxError> {
        WrongSize::check("the batch", unrolls.steps(), self.objective.settings.training.batch_size as usize)?;
        // Nothing but its data tells this actor from the others.
        Dropout::new(&self.objective.settings).seed(env_steps, xxh3_64(bytemuck::cast_slice(&unrolls.log_probs)));
        let (model, training) = (&self.torch.model, self.objective.settings.training.clone());
        let batch = Batch::new(model, &training, unrolls)?;
        let gauges = self.objective.differentiate(model, &batch, Position { env_steps, step_limit, updates: 0 })?;
        let sums = model.measure(&batch.observations, &host::read(&Tensor::f_cat(&gauges, 0)?)?);
        self.torch.model.parameters.buffers.restore()?;
        let (values, figures) = self.objective.gradient.export()?;
        Ok(Gradient { values, statistics: [figures, sums].concat() })
    }
}
