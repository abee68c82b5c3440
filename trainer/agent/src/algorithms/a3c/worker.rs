//! The actor's side of A3C: a policy that also differentiates the loss of one whole batch.

use rljob_core::{
    BoxError,
    counters::Counters,
    error::WrongSize,
    policy::{Gradient, GradientWorker, Policy, PolicyInput, PolicyOutput},
    unrolls::{Schema, Unrolls},
};
use tch::{Device, Tensor};
use xxhash_rust::xxh3::Xxh3;

use crate::{
    algorithms::actor_critic::{
        batch::Batch,
        policy::{KernelPolicy, TorchPolicy},
        returns::Estimator,
        update::{GradientComputer, statistic_sums},
    },
    error::Result,
    host,
    interface::{ActionSelection, Job},
    nn::DropoutSeed,
};

pub struct Worker {
    /// Its model is the one that is differentiated.
    torch: TorchPolicy,
    /// If the network is small enough, this policy acts in place of `torch`.
    kernel: Option<KernelPolicy>,
    computer: GradientComputer,
}

impl Worker {
    pub fn new(job: Job<'_>, estimator: Estimator, device: Device) -> Result<Self> {
        let kernel = KernelPolicy::new(job, ActionSelection::Sample, device)?;
        let torch = TorchPolicy::new(job, ActionSelection::Sample, device)?;
        let computer = GradientComputer::new(job.settings, estimator, &torch.model)?;
        Ok(Self { torch, kernel, computer })
    }
}

impl Policy for Worker {
    fn schema(&self) -> &Schema {
        self.torch.schema()
    }

    fn max_batch_size(&self) -> usize {
        self.kernel.as_ref().map_or(self.torch.max_batch_size(), Policy::max_batch_size)
    }

    fn load(&mut self, weights: &[f32]) -> Result<(), BoxError> {
        self.torch.load(weights)?;
        self.kernel.as_mut().map_or(Ok(()), |kernel| kernel.load(weights))
    }

    fn act(&mut self, input: PolicyInput<'_>, state: &mut [f32]) -> Result<PolicyOutput, BoxError> {
        match &mut self.kernel {
            Some(kernel) => kernel.act(input, state),
            None => self.torch.act(input, state),
        }
    }
}

impl GradientWorker for Worker {
    fn gradient(&mut self, unrolls: &Unrolls, counters: Counters) -> Result<Gradient, BoxError> {
        let settings = &self.computer.settings;
        WrongSize::check("the batch", unrolls.steps(), settings.training.batch_size as usize)?;
        // Only its data distinguishes this actor from the others, so its dropout is seeded from the log-probabilities.
        let mut hash = Xxh3::new();
        unrolls.extras.iter().for_each(|(_, values)| hash.update(values.bytes()));
        DropoutSeed::new(settings).seed(counters.env_steps, hash.digest());

        let model = &mut self.torch.model;
        let batch = Batch::new(model, &settings.training, unrolls)?;
        let statistics = self.computer.compute(model, &batch, counters)?;
        let sums = statistic_sums(model, &batch, &host::read(&Tensor::f_cat(&statistics, 0)?)?);
        model.parameters.buffers.reset_local()?;
        let (values, metric_sums) = self.computer.gradient.to_host()?;
        Ok(Gradient { values, statistics: [metric_sums, sums].concat() })
    }
}
