//! Acting with any model, on any device.

use rljob_core::{
    BoxError,
    policy::{Decisions, Policy},
    seed::Key,
};
use tch::{Device, Tensor};

use super::{
    Replica,
    sampler::{self, Choice, Sampler},
};
use crate::{
    error::Result,
    host,
    model::{Engine, Model},
    network::{Network, Recall},
    snapshot::Snapshot,
};

pub struct TorchPolicy {
    pub model: Model,
    sampler: Sampler,
}

impl TorchPolicy {
    pub fn new(network: Network, choice: Choice, device: Device) -> Result<Self> {
        Ok(Self { sampler: Sampler::new(&network, choice), model: Model::new(network, Engine::new(device))? })
    }

    /// A row of outputs for each observation.
    fn infer(&self, observations: &[u8], state: &mut [f32]) -> Result<Vec<f32>> {
        let _guard = tch::no_grad_guard();
        let Model { network, parameters, .. } = &self.model;
        let rows: Vec<_> = observations.chunks(network.inputs.bytes).collect();
        let inputs = self.model.prepare(&self.model.upload(&rows)?)?;
        let recall = (!state.is_empty())
            .then(|| Result::<_>::Ok(Recall::new(self.model.tensor(state)?.f_view([rows.len() as i64, -1])?)));
        let (outputs, next) = network.act(parameters, &inputs, recall.transpose()?.as_ref())?;
        let Some(next) = next else { return host::read(&outputs.f_tr()?) };
        let mut both = host::read(&Tensor::f_cat(&[outputs.f_tr()?.f_flatten(0, -1)?, next.f_flatten(0, -1)?], 0)?)?;
        state.copy_from_slice(&both[outputs.numel()..]);
        both.truncate(outputs.numel());
        Ok(both)
    }
}

impl Replica for TorchPolicy {
    fn adopt(&mut self, snapshot: &Snapshot) -> Result<(), BoxError> {
        let (parameters, network) = (snapshot.parameters()?, &self.model.network);
        let (statistics, log_stds) = (network.statistics(parameters.numel(), &snapshot.rest)?, network.log_std_range());
        self.model.load(&parameters, statistics)?;
        // At least one value is read, so that the copy is over before the snapshot can go.
        self.sampler.load(&host::read(&host::rows(&self.model.parameters.flat, log_stds.start..log_stds.end.max(1))?)?);
        Ok(())
    }
}

impl Policy for TorchPolicy {
    fn state_size(&self) -> usize {
        self.model.network.state_size()
    }

    /// A CPU gains nothing from batches that outgrow its cache.
    fn most_rows(&self) -> usize {
        if self.model.device == Device::Cpu { 128 } else { 1024 }
    }

    fn load(&mut self, weights: &[f32]) -> Result<(), BoxError> {
        let (parameters, statistics) = self.model.network.split(weights)?;
        self.model.load(&host::vector(parameters, self.model.device)?, statistics)?;
        self.sampler.load(&parameters[self.model.network.log_std_range()]);
        Ok(())
    }

    fn act(
        &mut self,
        observations: &[u8],
        keys: &[Key],
        state: &mut [f32],
        out: &mut Decisions,
    ) -> Result<(), BoxError> {
        sampler::check(&self.model.network, observations, keys, state)?;
        if !keys.is_empty() {
            let mut outputs = self.infer(observations, state)?;
            self.sampler.sample(&self.model.network, observations, &mut outputs, keys, out);
        }
        Ok(())
    }
}
