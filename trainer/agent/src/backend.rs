//! Where an agent computes, and the one place where a fused kernel is chosen in place of a definition.
//!
//! Each piece of mathematics is defined once, in tensor operations that run on any device. On a CPU, the kernels of
//! `rljob_kernels` replace some definitions. Tests in `tests/agent/kernels.rs`, and beside the definitions, compare
//! each kernel with its definition, and fail if only one of the two is edited. After editing a definition, either edit
//! its kernel too, or make its line in [`Backend::uses`] return false. Only [`Kernel::Optimizer`] must stay on.

use rljob_kernels::mlp::Convolutions;
use tch::{Device, Kind};

/// Beyond this many weights an MLP does not stay in a core's cache, and libtorch's blocked products are faster.
const MAX_MLP_WEIGHTS: usize = 1 << 18;
/// Beyond this width the activations of an MLP do not stay in the cache.
const MAX_MLP_WIDTH: usize = 1024;
/// This is higher than an MLP's, since libtorch too multiplies only one time step at once.
const MAX_RECURRENT_WEIGHTS: usize = 1 << 19;

#[derive(Clone, Copy, Debug)]
pub struct Backend {
    pub device: Device,
    /// The type of the parameters: `Float` or `Double`.
    pub kind: Kind,
    /// Whether kernels may replace definitions. It must be false on a GPU.
    pub kernels: bool,
    /// Whether a GPU may replay work as [graphs](crate::graphs).
    pub graphs: bool,
}

/// A fused kernel. Each comment names the definition that the kernel replaces.
#[derive(Clone, Copy, Debug)]
pub enum Kernel {
    /// `nn::Torso::forward` and the output layers, for a network that has only dense layers.
    Mlp { weights: usize, width: usize },
    /// `actor_critic::update::loss`, with the returns, distributions and losses that it calls. IMPALA, A2C
    /// and A3C use it on top of the MLP kernel, since the hundred tensor operations would take longer than the network.
    ActorCriticLoss,
    /// `ppo::advantages::evaluate` and `ppo::update::minibatch_loss` without a KL penalty, likewise on top of the MLP kernel.
    PpoLoss,
    /// `nn::Torso::forward`, for dense layers and a recurrent one on a flat observation, in a batch without padding.
    Recurrent { weights: usize },
    /// `nn::layers::linear`, for the dense layers that no other kernel covers.
    Linear,
    /// `nn::images::NatureCnn::forward`.
    Convolutions,
    /// `nn::observations::Stream::prepare`, for images of bytes that are not normalized.
    Frames,
    /// `actor_critic::returns::reverse_scan`.
    ReverseScan,
    /// `optim::optimizer::step_tensors` and the gradient's norm. Ranks must stay equal to the last bit, and libtorch's
    /// CPU operations round differently with the vector width and the number of threads, so CPU ranks need this kernel.
    Optimizer,
}

impl Backend {
    /// Returns the backend that jobs use on `device`.
    pub fn new(device: Device) -> Self {
        Self { device, kind: Kind::Float, kernels: device == Device::Cpu, graphs: true }
    }

    /// Returns a backend that runs only the definitions.
    pub fn without_kernels(device: Device) -> Self {
        Self { kernels: false, ..Self::new(device) }
    }

    pub fn uses(self, kernel: Kernel) -> bool {
        let is_f32 = self.kind == Kind::Float;
        self.kernels
            && match kernel {
                Kernel::Mlp { weights, width } => is_f32 && weights <= MAX_MLP_WEIGHTS && width <= MAX_MLP_WIDTH,
                Kernel::ActorCriticLoss | Kernel::PpoLoss => is_f32,
                Kernel::Recurrent { weights } => is_f32 && weights <= MAX_RECURRENT_WEIGHTS,
                #[cfg(target_arch = "x86_64")]
                Kernel::Linear => is_f32 && rljob_kernels::product::is_faster_than_libtorch(),
                #[cfg(not(target_arch = "x86_64"))]
                Kernel::Linear => false,
                Kernel::Convolutions => {
                    is_f32 && tch::get_num_threads() == 1 && Convolutions::is_faster_than_libtorch()
                }
                Kernel::Frames => is_f32,
                Kernel::ReverseScan | Kernel::Optimizer => true,
            }
    }
}
