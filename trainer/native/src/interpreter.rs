//! Calls Python from the trainer's threads, and turns its exceptions into the agent's errors.

use pyo3::{ffi, prelude::*};
use rljob_agent::{AgentError, Job, error::Result};
use rljob_core::{actions::ActionLayout, columns::ColumnSpec, unrolls::Schema};
use rljob_replay::STORED;
use serde_json::json;
use tch::Device;

use crate::observations::ObservationUploader;

/// Runs `work` with the interpreter's lock.
pub fn call<T>(work: impl FnOnce(Python<'_>) -> PyResult<T>) -> Result<T> {
    thread_local! {
        static THREAD_STATE: () = keep_thread_state();
    }
    THREAD_STATE.with(|()| Python::attach(|py| work(py).map_err(|error| convert(py, error))))
}

/// Gives this thread a lasting state in Python. Otherwise each call would get a new one, which loses thread-local values
/// and a debugger's breakpoints.
#[expect(unsafe_code)]
fn keep_thread_state() {
    // SAFETY: the interpreter runs for as long as the process, and the second call releases the lock that the first took.
    unsafe {
        ffi::PyGILState_Ensure();
        ffi::PyEval_SaveThread();
    }
}

fn convert(py: Python<'_>, error: PyErr) -> AgentError {
    let fallback = ("code".to_owned(), error.to_string());
    let exception = error.into_value(py);
    let explained = py.import("rljob.host.errors").and_then(|it| it.call_method1("explain", (exception,))?.extract());
    let (kind, message): (String, String) = explained.unwrap_or(fallback);
    match kind.as_str() {
        "mismatch" => AgentError::Model(message),
        "memory" => AgentError::OutOfMemory(message),
        "drift" => AgentError::UserCode { reason: "WeightsDiverged", message },
        "calls" => AgentError::UserCode { reason: "CollectiveMismatch", message },
        _ => AgentError::UserCode { reason: "AgentFailed", message },
    }
}

/// Returns the JSON of `Job` in `rljob/host/instance.py`.
pub fn describe(Job { settings, spaces }: Job<'_>) -> String {
    let agent = settings.python_agent().expect("only an agent in Python has this runtime");
    json!({
        "factory": agent.factory,
        "kwargs": agent.kwargs,
        "spaces": spaces,
        "seed": settings.training.seed,
        "reward_clip": settings.training.reward_clip,
        "reward_scale": settings.training.reward_scale,
    })
    .to_string()
}

pub fn device_name(device: Device) -> String {
    if let Device::Cuda(index) = device { format!("cuda:{index}") } else { "cpu".into() }
}

/// Returns the schema and the uploader for an `Instance` of `rljob/host/instance.py`.
///
/// The extras are one column of bytes. Its name describes them and the state, so that workers or saved replay with other
/// extras do not match.
pub fn schema_of(
    Job { settings, spaces }: Job<'_>,
    instance: &Bound<'_, PyAny>,
) -> PyResult<(Schema, ObservationUploader)> {
    let (state_size, extras_bytes, description, example): (usize, usize, String, Vec<u8>) =
        instance.call_method0("schema")?.extract()?;
    // A column cannot be empty, so Python pads the extras to at least one byte.
    let schema = Schema {
        length: settings.training.unroll_length as usize,
        observation_bytes: spaces.observation.bytes(),
        action_width: ActionLayout::new(&spaces.action).width(),
        state_size,
        extras: [ColumnSpec::new::<u8>(&format!("{STORED} {description}"), extras_bytes)].into(),
    };
    Ok((schema, ObservationUploader::new(&spaces.observation, example)))
}
