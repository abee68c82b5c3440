//! Runs the encoder that a user has saved from PyTorch.

use std::{ops::Range, sync::Arc};

use tch::{CModule, IValue, Tensor};

use super::{encoder::Mode, encoder_file::EncoderFile};
use crate::{
    buffers::cast,
    error::Result,
    parameters::{Init, Layout, ParameterGroup, Slot},
};

#[derive(Debug)]
pub struct UserEncoder {
    code: Arc<CModule>,
    pub features: usize,
    trained: Vec<Slot>,
    /// Frozen parameters never change, so every process takes them from the file.
    frozen: Vec<Tensor>,
    buffers: Range<usize>,
    /// The result of [`EncoderFile::order`].
    pub order: Vec<usize>,
}

impl UserEncoder {
    pub fn new(layout: &mut Layout, name: &str, file: &EncoderFile, order: &[usize]) -> Result<Self> {
        let add = |(parameter, values): &(String, Tensor)| {
            let shape: Vec<_> = values.size().into_iter().map(|side| side as usize).collect();
            Ok(layout.add(format!("{name}.{parameter}"), &shape, Init::Given(values.f_to_device(tch::Device::Cpu)?)))
        };
        Ok(Self {
            trained: file.trained.iter().map(add).collect::<Result<_>>()?,
            code: file.code.clone(),
            features: file.features,
            frozen: file.frozen.iter().map(Tensor::shallow_clone).collect(),
            buffers: layout.add_buffers(&file.buffers),
            order: order.to_vec(),
        })
    }

    /// Returns the parameters and buffers, which the encoder's code takes before its inputs.
    pub fn tensors(&self, parameters: &ParameterGroup) -> Result<Vec<Tensor>> {
        let mut tensors: Vec<_> = self.trained.iter().map(|&slot| parameters[slot].shallow_clone()).collect();
        for frozen in &self.frozen {
            tensors.push(cast(frozen, parameters.backend.kind)?);
        }
        tensors.extend(parameters.buffers.local(self.buffers.clone()));
        Ok(tensors)
    }

    /// Maps `[n, elements]` for each leaf to `[n, features]`.
    pub fn forward(&self, parameters: &ParameterGroup, inputs: &[Tensor], mode: Mode) -> Result<Tensor> {
        let rows = inputs[0].size2()?.0;
        let mut arguments = self.tensors(parameters)?;
        arguments.extend(self.order.iter().map(|&leaf| inputs[leaf].shallow_clone()));

        // One row has no variance, and would leave NaN in BatchNorm's statistics.
        let is_training = mode == Mode::Training && (rows > 1 || self.buffers.is_empty());
        // TorchScript's optimizer recompiles for each size of batch, and changes the rounding when it does.
        tch::jit::f_set_graph_executor_optimize(false)?;
        rljob_torch::warn_once();
        let outputs =
            self.code.method_is(if is_training { "learn" } else { "infer" }, &[IValue::TensorList(arguments)])?;
        let mut outputs = Vec::<Tensor>::try_from(outputs)?;
        if is_training {
            parameters.buffers.set_local(self.buffers.clone(), &outputs[1..])?;
        }
        Ok(outputs.swap_remove(0))
    }
}
