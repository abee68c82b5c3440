//! The Python environment that a request uses for videos and for exported policies.

use rljob_config::{
    Settings,
    settings::{Environment, PIN_PAD, PythonEnvironment, PythonProvider, SYNTHETIC},
};
use rljob_envs::bridge::EnvConfig;

use crate::environments;

/// Replaces the interpreter of a Python environment, if `interpreter` is given.
pub fn override_interpreter(settings: &mut Settings, interpreter: Option<&str>) {
    if let Some(interpreter) = interpreter
        && let Some(python) = &mut settings.environment.python
    {
        python.interpreter = Some(interpreter.into());
    }
}

/// Returns the configuration that creates the job's environment in Python, or `None` for the synthetic environment.
/// Any other native environment maps to the Python environment whose dynamics it shares.
pub fn python_env_config(settings: &Settings, env_steps: u64) -> Option<EnvConfig> {
    let (id, factory) = match settings.environment.id.as_str() {
        _ if settings.environment.python.is_some() => return environments::env_config(settings, env_steps),
        SYNTHETIC => return None,
        "CartPoleNoVelocity-v1" => (".native:cartpole_without_velocity", true),
        PIN_PAD => (".native:PinPad", true),
        id => (id, false),
    };
    let python = PythonEnvironment {
        factory,
        kwargs: settings.environment.kwargs.clone(),
        ..PythonEnvironment::new(PythonProvider::Gymnasium)
    };
    let environment = Environment { id: id.into(), kwargs: Default::default(), python: Some(python) };
    environments::env_config(&Settings { environment, ..settings.clone() }, env_steps)
}
