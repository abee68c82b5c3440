//! Native environments, with the dynamics, spaces and time limits of Gymnasium's, and a [`bridge`] to Python ones.

mod acrobot;
pub mod bridge;
mod cartpole;
mod group;
mod pendulum;
mod pinpad;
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

/// Makes one native environment for each key. Only `Synthetic-v0` and `PinPad-v0` read `kwargs`.
pub fn make_with(id: &str, kwargs: Map<String, Value>, keys: &[Key]) -> Result<Box<dyn Env>, EnvError> {
    let made = match id {
        "Synthetic-v0" => synthetic::Synthetic::new(kwargs, keys).map(|env| Box::new(env) as Box<dyn Env>),
        "PinPad-v0" => pinpad::make(kwargs, keys),
        _ => return make(id, keys).ok_or_else(|| EnvError::Unusable(format!("{id:?} is not built in"))),
    };
    made.map_err(|problem| EnvError::Unusable(format!("environment.kwargs of {id}: {problem}")))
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
