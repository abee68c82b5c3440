//! The building blocks of networks. A layer holds only [slots](crate::parameters::Slot), and gets its parameters as an
//! argument of `forward`.

mod causal;
mod cudnn;
mod distribution;
mod dropout;
mod encoder;
mod encoder_file;
mod heads;
mod images;
mod layers;
mod normalizer;
mod observations;
mod recurrent;
mod torso;
mod user_encoder;

pub use distribution::{Distribution, DistributionParameters};
pub use dropout::DropoutSeed;
pub use encoder::Mode;
pub use heads::Heads;
pub use layers::{Linear, Mlp, linear};
pub use normalizer::{MomentSums, Normalizer, Scale};
pub use observations::{Image, InputLayout, Observations, Row};
pub use recurrent::{Recurrent, Sequences};
pub use torso::{Torso, TorsoBuilder, TorsoShape, check_parameter_count};
