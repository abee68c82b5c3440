//! The GPUs of this process: claiming them, their budgets, and finding out whether one has failed.

use std::{
    collections::BTreeMap,
    env,
    ffi::{c_char, c_int},
    sync::{Mutex, MutexGuard, PoisonError},
};

use rljob_config::{
    machine::Gpu,
    outcome::Outcome,
    settings::{Precision, Training},
    worker::Budget,
};

use crate::{cuda::from_shim, cuda_support, device::set_numerics, gpus, process::flush_each_line, shim::checked};

/// Each applies unless the variable is already set.
const NCCL_DEFAULTS: [(&str, &str); 5] = [
    // Otherwise an error or a timeout ends the process from a watchdog thread, with no word of the cause.
    ("TORCH_NCCL_BLOCKING_WAIT", "1"),
    ("TORCH_NCCL_DUMP_ON_TIMEOUT", "0"),
    // In seconds, how long c10d waits for NCCL to launch an operation. The default is half an hour.
    ("TORCH_NCCL_NONBLOCKING_TIMEOUT", "60"),
    // Otherwise peers connect inside the first use of each algorithm, where the wait cannot be abandoned.
    ("NCCL_RUNTIME_CONNECT", "0"),
    // Otherwise NCCL's errors do not say what went wrong.
    ("NCCL_DEBUG", "WARN"),
];

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum GpuError {
    #[error("this trainer was built against a torch without CUDA")]
    CpuBuild,
    #[error("libtorch's CUDA libraries did not load, as happens in the CPU image: {0}")]
    Libraries(String),
    #[error("{0}")]
    TooFew(String),
    #[error("{0}")]
    Unsupported(String),
    #[error(transparent)]
    Failed(#[from] GpuFailure),
}

impl GpuError {
    /// Whether another start of the worker may succeed. A GPU that is missing at a later `attempt` than the first has
    /// most likely failed since then.
    pub fn may_pass(&self, attempt: u32) -> bool {
        matches!(self, Self::Failed(_)) || (matches!(self, Self::TooFew(_)) && attempt > 0)
    }
}

/// A GPU that this process can no longer use. A new process may be able to, or may be given another.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the GPU cuda:{index} ({name}) failed: {cause}")]
pub struct GpuFailure {
    index: u32,
    name: String,
    cause: String,
}

impl GpuFailure {
    pub fn outcome(&self) -> Outcome {
        Outcome::failure("GpuFailed", self.to_string(), true)
    }
}

struct Claimed {
    /// The driver may no longer describe a GPU once it has failed.
    gpu: Gpu,
    failure: Option<GpuFailure>,
}

/// By index.
fn claimed() -> MutexGuard<'static, BTreeMap<u32, Claimed>> {
    static CLAIMED: Mutex<BTreeMap<u32, Claimed>> = Mutex::new(BTreeMap::new());
    CLAIMED.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Checks that `cuda:0` to `cuda:{count - 1}` exist, and readies those that this process has budgets on.
///
/// Call it before anything else in libtorch, which asks only once whether CUDA is there, and before starting
/// threads, since it sets environment variables.
pub fn claim_gpus(count: u32, budgets: &[Budget], training: &Training) -> Result<(), GpuError> {
    for (name, value) in NCCL_DEFAULTS.into_iter().filter(|(name, _)| env::var_os(name).is_none()) {
        // SAFETY: no other thread runs yet.
        unsafe { env::set_var(name, value) };
    }
    flush_each_line();
    let found = gpus();
    found.require(count).map_err(GpuError::TooFew)?;
    let support = cuda_support()?;
    for &budget in budgets {
        support.check(&found, budget.index).map_err(GpuError::Unsupported)?;
        claimed().insert(budget.index, Claimed { gpu: found.devices[budget.index as usize].clone(), failure: None });
        limit_memory(budget)?;
    }
    set_numerics(training.precision != Precision::F32, training.lockstep_actors.is_some())
        .map_err(|error| GpuError::Libraries(error.to_string()))
}

/// Beyond its budget, an allocation by libtorch fails with an error that can be caught.
pub fn limit_memory(Budget { index, fraction }: Budget) -> Result<(), GpuError> {
    // SAFETY: this is its signature in the shim, whose result `checked` takes.
    let limited = unsafe {
        let limit: extern "C" fn(c_int, f64) -> *mut c_char = from_shim("rljob_limit_memory")?;
        checked(limit(index as c_int, fraction))
    };
    Ok(limited.map_err(|cause| record_failure(index, &cause))?)
}

/// The largest share of a claimed GPU's memory that libtorch has held since the last call. The call also returns
/// unused memory to the driver.
pub fn take_peak_memory(index: u32) -> Result<f64, GpuError> {
    let mut bytes = 0;
    // SAFETY: this is its signature in the shim, whose result `checked` takes.
    let taken = unsafe {
        let take: extern "C" fn(c_int, &mut i64) -> *mut c_char = from_shim("rljob_take_peak_memory")?;
        checked(take(index as c_int, &mut bytes))
    };
    taken.map_err(|cause| record_failure(index, &cause))?;
    Ok(bytes as f64 / claimed()[&index].gpu.memory_bytes as f64)
}

/// Asks a GPU whether it still works, without waiting for it. The text of another error cannot tell: NCCL reports a
/// CUDA error both for this GPU's fault and for a peer's. A GPU that is not claimed passes.
pub fn check_gpu(index: u32) -> Result<(), GpuFailure> {
    let Some(known) = claimed().get(&index).map(|claimed| claimed.failure.clone()) else { return Ok(()) };
    known.map_or(Ok(()), Err)?;
    // SAFETY: this is its signature in the shim, whose result `checked` takes.
    let checked = unsafe {
        let check: extern "C" fn(c_int) -> *mut c_char = from_shim("rljob_check_gpu").expect("claiming loaded it");
        checked(check(index as c_int))
    };
    checked.map_err(|cause| record_failure(index, &cause))
}

/// [`check_gpu`] for each claimed GPU. A failure that is known comes first, since one GPU's fault can spread to a
/// process's other contexts, and a driver that hangs must not be asked again.
pub fn check_gpus() -> Result<(), GpuFailure> {
    let known = claimed().values().find_map(|claimed| claimed.failure.clone());
    known.map_or(Ok(()), Err)?;
    let indices: Vec<u32> = claimed().keys().copied().collect();
    indices.into_iter().try_for_each(check_gpu)
}

/// From here on, [`check_gpu`] gives the GPU's first failure.
pub(crate) fn record_failure(index: u32, cause: &str) -> GpuFailure {
    // libtorch's further lines are advice on debugging.
    let failure = |name| GpuFailure { index, name, cause: cause.lines().next().unwrap_or_default().into() };
    match claimed().get_mut(&index) {
        Some(Claimed { gpu, failure: first }) => {
            first.get_or_insert_with(|| failure(format!("{}, {}", gpu.name, gpu.uuid))).clone()
        }
        None => failure("not claimed".into()),
    }
}
