//! The extension module `rljob._native`: the whole trainer, with the agent interface implemented by calls to Python.
//!
//! ```text
//! rljob-trainer ─ exec ─► python rljob/host/__main__.py ─► main ─► Algorithm, Policy ─► rljob/host ─► rljob.Agent
//! ```
//!
//! Python owns modules, autograd and optimizers. Rust keeps transport, replay, collectives, healing and checkpoints,
//! and holds the interpreter's lock only while it calls `rljob/host`.

mod algorithm;
mod batch;
mod collective;
mod dlpack;
mod interpreter;
mod observations;
mod policy;

use std::{ffi::OsString, path::Path};

use pyo3::prelude::*;
use rljob_agent::{ActionSelection, DevicePolicy, Job, PythonRuntime, Snapshot, error::Result, interface::Algorithm};
use tch::Device;

use crate::{algorithm::PythonAlgorithm, policy::PythonPolicy};

struct Runtime;

impl PythonRuntime for Runtime {
    fn algorithm(&self, job: Job<'_>, device: Device) -> Result<Box<dyn Algorithm>> {
        Ok(Box::new(PythonAlgorithm::new(job, device)?))
    }

    fn policy(&self, job: Job<'_>, selection: ActionSelection, device: Device) -> Result<Box<dyn DevicePolicy>> {
        Ok(Box::new(PythonPolicy::new(job, selection, device)?))
    }

    fn export(&self, job: Job<'_>, weights: &Snapshot, structure: &str, folder: &Path) -> Result<()> {
        let (flat, header) = (weights.parameters()?, policy::header_of(&weights.statistics)?);
        interpreter::call(|py| {
            let arguments = (interpreter::describe(job), dlpack::to_python(py, &flat)?, header, structure, folder);
            py.import("rljob.host.exporting")?.call_method1("write", arguments).map(drop)
        })
    }
}

/// Runs `rljob-trainer` with these arguments, of which the first is the path of its binary. It never returns.
#[pyfunction]
fn main(py: Python<'_>, arguments: Vec<OsString>) {
    rljob_agent::register_python_runtime(&Runtime);
    py.detach::<(), _>(|| rljob_trainer::main(arguments))
}

#[pymodule]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(main, module)?)
}
