//! The GPUs of this process: claiming them, limiting their memory, and detecting their failure.

use std::{
    collections::BTreeMap,
    env,
    ffi::{c_char, c_int},
    sync::{Mutex, MutexGuard, PoisonError},
};

use rljob_config::{
    machine::Gpu,
    settings::{Precision, Training},
    worker::Budget,
};
use tch::Device;

use crate::{
    cuda::{cuda_support, shim_function},
    device::set_numerics,
    driver::gpus,
    error::{GpuError, GpuFailure},
    optimizations,
    process::line_buffer_stdout,
    shim::into_result,
};

/// Environment variables for NCCL and c10d. Each applies unless the variable is already set.
const NCCL_DEFAULTS: [(&str, &str); 5] = [
    // Otherwise an error or a timeout ends the process from a watchdog thread, without reporting the cause.
    ("TORCH_NCCL_BLOCKING_WAIT", "1"),
    ("TORCH_NCCL_DUMP_ON_TIMEOUT", "0"),
    // In seconds, how long c10d waits for NCCL to launch an operation. The default is half an hour.
    ("TORCH_NCCL_NONBLOCKING_TIMEOUT", "60"),
    // Otherwise peers connect inside the first use of each algorithm, where the wait cannot be abandoned.
    ("NCCL_RUNTIME_CONNECT", "0"),
    // Otherwise NCCL's errors do not say what went wrong.
    ("NCCL_DEBUG", "WARN"),
];

/// [`has_spare_memory`] leaves the rest of a budget for batches that need more than any before them.
const SPARE_BUDGET_FRACTION: f64 = 0.8;

struct ClaimedGpu {
    /// The description from when the GPU was claimed, since the driver may not describe a GPU that has failed.
    gpu: Gpu,
    /// The fraction of its memory that this process may use.
    budget: f64,
    /// The largest fraction that [`take_peak_memory`] has returned.
    highest_peak: f64,
    /// The first failure that was recorded.
    failure: Option<GpuFailure>,
}

/// Locks the table of claimed GPUs, which is keyed by device index.
fn claimed() -> MutexGuard<'static, BTreeMap<u32, ClaimedGpu>> {
    static CLAIMED: Mutex<BTreeMap<u32, ClaimedGpu>> = Mutex::new(BTreeMap::new());
    CLAIMED.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Checks that `cuda:0` to `cuda:{count - 1}` exist, and initializes each GPU in `budgets` with its memory limit.
///
/// Call it before any other use of libtorch, which checks only once whether CUDA is available, and before starting
/// threads, since it sets environment variables.
pub fn claim_gpus(count: u32, budgets: &[Budget], training: &Training) -> Result<(), GpuError> {
    for (name, value) in NCCL_DEFAULTS.into_iter().filter(|(name, _)| env::var_os(name).is_none()) {
        // SAFETY: no other thread runs yet.
        unsafe { env::set_var(name, value) };
    }
    line_buffer_stdout();
    optimizations::configure(training.lockstep_actors.is_some())?;
    let found = gpus();
    found.require(count).map_err(GpuError::TooFew)?;
    let support = cuda_support()?;
    for &budget in budgets {
        support.check(&found, budget.index).map_err(GpuError::Unsupported)?;
        let gpu = found.devices[budget.index as usize].clone();
        claimed().insert(budget.index, ClaimedGpu { gpu, budget: budget.fraction, highest_peak: 0., failure: None });
        limit_memory(budget)?;
    }
    set_numerics(training.precision != Precision::F32, training.lockstep_actors.is_some())
        .map_err(|error| GpuError::Libraries(error.to_string()))
}

/// Limits libtorch to a fraction of a GPU's memory. An allocation beyond the limit fails with a catchable error.
pub fn limit_memory(Budget { index, fraction }: Budget) -> Result<(), GpuError> {
    // SAFETY: the type is the function's signature in the shim, and its return value is converted at once.
    let limited = unsafe {
        let limit: extern "C" fn(c_int, f64) -> *mut c_char = shim_function("rljob_limit_memory")?;
        into_result(limit(index as c_int, fraction))
    };
    Ok(limited.map_err(|cause| record_failure(index, &cause))?)
}

/// Returns the largest fraction of a claimed GPU's memory that libtorch has reserved since the last call. It also
/// releases unused memory to the driver.
pub fn take_peak_memory(index: u32) -> Result<f64, GpuError> {
    let mut bytes = 0;
    // SAFETY: the type is the function's signature in the shim, and its return value is converted at once.
    let taken = unsafe {
        let take: extern "C" fn(c_int, &mut i64) -> *mut c_char = shim_function("rljob_take_peak_memory")?;
        into_result(take(index as c_int, &mut bytes))
    };
    taken.map_err(|cause| record_failure(index, &cause))?;
    let mut claimed = claimed();
    let ClaimedGpu { gpu, highest_peak, .. } = claimed.get_mut(&index).expect("the GPU is claimed");
    let peak = bytes as f64 / gpu.memory_bytes as f64;
    *highest_peak = highest_peak.max(peak);
    Ok(peak)
}

/// Returns whether a GPU has memory to spare for what only saves time, such as graphs and cached frames. It has while
/// its budget could hold twice what is reserved now, and the peak of the trial update besides.
pub fn has_spare_memory(device: Device) -> bool {
    let (Device::Cuda(index), mut bytes) = (device, 0) else { return false };
    // SAFETY: the type is the function's signature in the shim, and its return value is converted at once.
    let is_known = unsafe {
        shim_function::<extern "C" fn(c_int, &mut i64) -> *mut c_char>("rljob_reserved_memory")
            .is_ok_and(|reserved| into_result(reserved(index as c_int, &mut bytes)).is_ok())
    };
    claimed().get(&(index as u32)).is_some_and(|ClaimedGpu { gpu, budget, highest_peak, .. }| {
        is_known && highest_peak + 2. * bytes as f64 / gpu.memory_bytes as f64 <= SPARE_BUDGET_FRACTION * budget
    })
}

/// Checks that a GPU still works, without waiting for its queued work. An unclaimed GPU passes the check.
///
/// The text of an error cannot replace this check: NCCL reports a CUDA error both for this GPU's fault and for a
/// peer's.
pub fn check_gpu(index: u32) -> Result<(), GpuFailure> {
    match claimed().get(&index) {
        None => return Ok(()),
        Some(ClaimedGpu { failure: Some(failure), .. }) => return Err(failure.clone()),
        Some(_) => {}
    }
    // SAFETY: the type is the function's signature in the shim, and its return value is converted at once.
    let result = unsafe {
        let check: extern "C" fn(c_int) -> *mut c_char =
            shim_function("rljob_check_gpu").expect("claiming a GPU loaded the shim");
        into_result(check(index as c_int))
    };
    result.map_err(|cause| record_failure(index, &cause))
}

/// Runs [`check_gpu`] on each claimed GPU. A recorded failure is returned before any GPU is queried, since one GPU's
/// fault can spread to the process's other contexts, and a driver that hangs must not be called again.
pub fn check_gpus() -> Result<(), GpuFailure> {
    if let Some(failure) = claimed().values().find_map(|claimed| claimed.failure.clone()) {
        return Err(failure);
    }
    let indices: Vec<u32> = claimed().keys().copied().collect();
    indices.into_iter().try_for_each(check_gpu)
}

/// Records a claimed GPU's failure unless one is recorded already. Returns the first failure, as [`check_gpu`] does
/// from then on.
pub(crate) fn record_failure(index: u32, cause: &str) -> GpuFailure {
    // Only the first line is kept, because the rest of libtorch's message is advice on debugging.
    let failure = |name| GpuFailure { index, name, cause: cause.lines().next().unwrap_or_default().into() };
    match claimed().get_mut(&index) {
        Some(ClaimedGpu { gpu, failure: first, .. }) => {
            first.get_or_insert_with(|| failure(format!("{}, {}", gpu.name, gpu.uuid))).clone()
        }
        None => failure("not claimed".into()),
    }
}
