//! Native environments, with the dynamics, spaces and time limits of Gymnasium's, and a [`bridge`] to Python ones.

mod acrobot;
pub mod bridge;
mod cartpole;
mod group;
mod pendulum;
mod synthetic;

use rljob_core::{
    env::{Env, EnvError},
    seed::Key,
};
use serde_json::{Map, Value};

pub use crate::{
    acrobot::Acrobot,
    cartpole::{CartPole, CartPoleNoVelocity},
    group::{Group, Task},
    pendulum::Pendulum,
};

/// Makes one native environment for each key. Only `Synthetic-v0` reads `kwargs`.
pub fn make_with(id: &str, kwargs: Map<String, Value>, keys: &[Key]) -> Result<Box<dyn Env>, EnvError> {
    if id == "Synthetic-v0" {
        let made = synthetic::Synthetic::new(kwargs, keys);
        return Ok(Box::new(
            made.map_err(|problem| EnvError::Unusable(format!("environment.kwargs of {id}: {problem}")))?,
        ));
    }
    make(id, keys).ok_or_else(|| EnvError::Unusable(format!("{id:?} is not built in")))
}

/// Makes one copy of a classic Gymnasium task for each key. Returns `None` if `id` is no such task.
pub fn make(id: &str, keys: &[Key]) -> Option<Box<dyn Env>> {
    Some(match id {
        "Acrobot-v1" => Box::new(Group::<Acrobot>::new(keys)),
        "CartPole-v1" => Box::new(Group::<CartPole>::new(keys)),
        "CartPoleNoVelocity-v1" => Box::new(Group::<CartPoleNoVelocity>::new(keys)),
        "Pendulum-v1" => Box::new(Group::<Pendulum>::new(keys)),
        _ => return None,
    })
}
