//! Acting with any model, on any device.

use std::time::Duration;

use rljob_core::{
    Fault,
    policy::{Batching, Decisions, Policy},
    seed::Key,
};
use tch::{Device, Kind};

use super::sampler::{self, Choice, Sampler};
use crate::{
    error::Result,
    host,
    model::Model,
    network::{Network, Recall},
};

pub struct TorchPolicy {
    pub model: Model,
    sampler: Sampler,
}

impl TorchPolicy {
    pub fn new(network: Network, choice: Choice, device: Device) -> Result<Self> {
        Ok(Self { sampler: Sampler::new(&network, choice), model: Model::new(network, Kind::Float, device)? })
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
        if let Some(next) = next {
            next.f_copy_data(state, state.len())?;
        }
        host::read(&outputs.f_tr()?)
    }
}

impl Policy for TorchPolicy {
    fn state_size(&self) -> usize {
        self.model.network.state_size()
    }

    /// Each call has a fixed cost that is worth a short wait. A CPU gains nothing from batches that outgrow its cache.
    fn batching(&self) -> Batching {
        Batching { rows: if self.model.device == Device::Cpu { 128 } else { 1024 }, wait: Duration::from_micros(500) }
    }

    fn load(&mut self, weights: &[f32]) -> Result<(), Fault> {
        self.model.load(weights)?;
        self.sampler.load(&self.model.network, weights);
        Ok(())
    }

    fn act(&mut self, observations: &[u8], keys: &[Key], state: &mut [f32], out: &mut Decisions) -> Result<(), Fault> {
        sampler::check(&self.model.network, observations, keys, state)?;
        if !keys.is_empty() {
            let mut outputs = self.infer(observations, state)?;
            self.sampler.sample(&self.model.network, observations, &mut outputs, keys, out);
        }
        Ok(())
    }
}
