//! Agents that users write in Python. The crate `rljob-native` implements them, and registers itself here in a process
//! that Python has started. The `rljob-trainer` binary does not link Python, and starts that process in its place.

use std::{path::Path, sync::OnceLock};

use tch::Device;

use crate::{
    backend::Backend,
    error::{AgentError, Result},
    export::TracedPolicy,
    interface::{ActionSelection, AgentBuilder, Algorithm, DevicePolicy, Job},
    snapshot::Snapshot,
};

/// Builds the parts of the job's agent in this process's interpreter.
pub trait PythonRuntime: Sync {
    fn algorithm(&self, job: Job<'_>, device: Device) -> Result<Box<dyn Algorithm>>;

    fn policy(&self, job: Job<'_>, selection: ActionSelection, device: Device) -> Result<Box<dyn DevicePolicy>>;

    /// Writes an exported policy to `folder`. `structure` is the JSON that `rljob/export` reads.
    fn export(&self, job: Job<'_>, weights: &Snapshot, structure: &str, folder: &Path) -> Result<()>;
}

static RUNTIME: OnceLock<&dyn PythonRuntime> = OnceLock::new();

pub fn register_python_runtime(runtime: &'static dyn PythonRuntime) {
    RUNTIME.get_or_init(|| runtime);
}

/// Fails unless this process runs in Python.
pub fn python_runtime() -> Result<&'static dyn PythonRuntime> {
    RUNTIME.get().copied().ok_or_else(|| AgentError::Model("this process does not run agents in Python".into()))
}

pub struct Builder;

impl AgentBuilder for Builder {
    fn algorithm(&self, job: Job<'_>, backend: Backend) -> Result<Box<dyn Algorithm>> {
        python_runtime()?.algorithm(job, backend.device)
    }

    fn policy(&self, job: Job<'_>, selection: ActionSelection, device: Device) -> Result<Box<dyn DevicePolicy>> {
        python_runtime()?.policy(job, selection, device)
    }

    fn export(&self, _: Job<'_>, _: ActionSelection, _: &Snapshot) -> Result<TracedPolicy> {
        Err(AgentError::Model("an agent in Python is exported by its runtime".into()))
    }
}
