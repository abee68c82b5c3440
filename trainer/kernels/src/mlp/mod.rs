//! Small multilayer perceptrons and unpadded convolutions on a CPU, without libtorch's overhead for each operation.

mod activation;
mod convolutions;
mod kernel;
mod layer;
mod network;
mod rows;
mod trainable;

pub use activation::Activation;
pub use convolutions::{Convolutions, Window};
pub use network::Mlp;
pub use trainable::TrainableMlp;
