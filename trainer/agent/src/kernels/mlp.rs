//! Small dense networks on a CPU. libtorch's cost for each operation, and its `tanh`, would exceed their arithmetic.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rljob_config::settings::Activation;
use rljob_kernels::mlp::{self, Mlp, TrainableMlp};
use rljob_torch::{host_slice, host_slice_mut};
use tch::{Device, Kind, Tensor};

use crate::{
    backend::Kernel,
    error::Result,
    parameters::{ParameterGroup, Slot},
    tape::TapeEntry,
};

/// A layer's weight and bias.
pub type LayerSlots = [Slot; 2];

pub fn kernel_activation(activation: Activation) -> mlp::Activation {
    match activation {
        Activation::Tanh => mlp::Activation::Tanh,
        Activation::Relu => mlp::Activation::Relu,
    }
}

fn outputs_of([_, bias]: &LayerSlots) -> usize {
    bias.range().len()
}

/// Hidden layers, followed by output layers that all read the last hidden layer.
#[derive(Clone, Debug)]
pub struct MlpSpec {
    pub inputs: usize,
    pub hidden: Vec<LayerSlots>,
    pub activation: Activation,
    pub heads: Vec<LayerSlots>,
}

impl MlpSpec {
    /// Returns the description with which to ask [`Backend::uses`](crate::Backend::uses).
    pub fn kernel(&self) -> Kernel {
        let layers = || self.hidden.iter().chain(&self.heads);
        let weights = layers().map(|[weight, _]| weight.range().len()).sum();
        Kernel::Mlp { weights, width: layers().map(outputs_of).max().unwrap_or(0) }
    }

    fn outputs(&self) -> usize {
        self.heads.iter().map(outputs_of).sum()
    }

    fn build(&self) -> Mlp {
        let hidden = self.hidden.iter().map(|layer| (outputs_of(layer), kernel_activation(self.activation)));
        Mlp::new(self.inputs, &hidden.chain([(self.outputs(), mlp::Activation::Identity)]).collect::<Vec<_>>())
    }

    /// Returns each layer with its index in the kernel and its first output there. The heads share the last index.
    fn placements(&self) -> Vec<(LayerSlots, usize, usize)> {
        let mut placements: Vec<_> = self.hidden.iter().enumerate().map(|(index, &layer)| (layer, index, 0)).collect();
        let mut first_output = 0;
        for head in &self.heads {
            placements.push((*head, self.hidden.len(), first_output));
            first_output += outputs_of(head);
        }
        placements
    }
}

/// An MLP with one head that only runs forward, and needs no tensors.
#[derive(Debug)]
pub struct InferenceMlp {
    spec: MlpSpec,
    mlp: Mlp,
}

impl InferenceMlp {
    pub fn new(spec: MlpSpec) -> Self {
        assert_eq!(spec.heads.len(), 1, "an MLP for inference has one head");
        Self { mlp: spec.build(), spec }
    }

    /// `flat` holds the values of the parameter group.
    pub fn load(&mut self, flat: &[f32]) {
        for ([weight, bias], index, _) in self.spec.placements() {
            self.mlp.load(index, &flat[weight.range()], &flat[bias.range()]);
        }
    }

    /// Appends a row of outputs for each row of `inputs`.
    pub fn forward(&mut self, inputs: &[f32], outputs: &mut Vec<f32>) {
        self.mlp.forward(inputs, outputs);
    }
}

#[derive(Debug)]
struct State {
    mlp: TrainableMlp,
    placements: Vec<(LayerSlots, usize, usize)>,
    /// The address of the parameters that were last loaded. A target network may run between a pass and its backward pass.
    loaded_from: usize,
}

impl State {
    fn load(&mut self, flat: &Tensor) {
        // SAFETY: the slice lives only for this copy, during which nothing else runs.
        let values = unsafe { host_slice::<f32>(flat) };
        for &([weight, bias], index, first_output) in &self.placements {
            self.mlp.load(index, first_output, &values[weight.range()], &values[bias.range()]);
        }
        self.loaded_from = values.as_ptr().addr();
    }
}

/// An MLP that can be differentiated.
#[derive(Clone, Debug)]
pub struct MlpKernel {
    state: Arc<Mutex<State>>,
    outputs: usize,
}

impl MlpKernel {
    pub fn new(spec: &MlpSpec) -> Self {
        let state = State { mlp: TrainableMlp::new(spec.build()), placements: spec.placements(), loaded_from: 0 };
        Self { state: Arc::new(Mutex::new(state)), outputs: spec.outputs() }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Maps `[n, inputs]` to `[outputs, n]`. With `is_training`, the pass goes on the group's tape.
    pub fn forward(&self, parameters: &ParameterGroup, inputs: &Tensor, is_training: bool) -> Result<Tensor> {
        let mut state = self.lock();
        state.load(&parameters.flat);
        let count = inputs.size2()?.0;
        let empty = |width: usize| Tensor::f_empty([width as i64, count], (Kind::Float, Device::Cpu));
        let (mut activations, mut outputs) = (empty(state.mlp.tape_width())?, empty(self.outputs)?);
        // SAFETY: the two outputs are new, so they share no memory, and no other operation runs while the slices live.
        unsafe {
            state.mlp.forward(host_slice(inputs), host_slice_mut(&mut activations), host_slice_mut(&mut outputs))
        };
        if is_training {
            outputs = outputs.f_set_requires_grad(true)?;
            let (kernel, flat) = (self.clone(), parameters.flat.shallow_clone());
            let saved = [inputs.shallow_clone(), activations];
            let backward =
                Box::new(move |gradient: &[f32], sums: &mut [f32]| kernel.backward(&flat, &saved, gradient, sums));
            parameters.tape.borrow_mut().push(TapeEntry { output: outputs.shallow_clone(), backward });
        }
        Ok(outputs)
    }

    /// `saved` holds the inputs and the activations of a forward pass with the parameters `flat`.
    fn backward(&self, flat: &Tensor, [inputs, activations]: &[Tensor; 2], output_gradient: &[f32], sums: &mut [f32]) {
        let mut state = self.lock();
        if state.loaded_from != flat.data_ptr().addr() {
            state.load(flat);
        }
        let State { mlp, placements, .. } = &mut *state;
        // SAFETY: the slices are only read, and no tensor operation runs while they live.
        unsafe { mlp.backward(host_slice(inputs), host_slice(activations), output_gradient) };
        for &(slots, index, first_output) in &*placements {
            let [weight, bias] = sums.get_disjoint_mut(slots.map(Slot::range)).expect("parameters do not overlap");
            mlp.add_gradient(index, first_output, weight, bias);
        }
    }
}
