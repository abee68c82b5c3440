//! Native environments, with the dynamics, spaces and time limits of Gymnasium's, and a [`bridge`] to Python ones.

mod acrobot;
pub mod bridge;
mod cartpole;
mod group;
mod pendulum;

use rljob_core::{env::Env, seed::Key};

pub use crate::{
    acrobot::Acrobot,
    cartpole::{CartPole, CartPoleNoVelocity},
    group::{Group, Task},
    pendulum::Pendulum,
};

/// One environment for each key, or `None` if `id` is not built in.
pub fn make(id: &str, keys: &[Key]) -> Option<Box<dyn Env>> {
    Some(match id {
        "Acrobot-v1" => Box::new(Group::<Acrobot>::new(keys)),
        "CartPole-v1" => Box::new(Group::<CartPole>::new(keys)),
        "CartPoleNoVelocity-v1" => Box::new(Group::<CartPoleNoVelocity>::new(keys)),
        "Pendulum-v1" => Box::new(Group::<Pendulum>::new(keys)),
        _ => return None,
    })
}
