//! Loads libtorch's CUDA half, which costs 235 MB, only in the processes that use a GPU.

use std::{env, fs::File, io::Write, os::fd::IntoRawFd, sync::OnceLock};

use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_NOW};
use rustix::fs::{MemfdFlags, memfd_create};

use crate::ffi::Factory;

/// `shim/nccl.cpp` as a shared object. It travels inside the binary, so that there is one file to install.
#[cfg(nccl)]
const NCCL_SHIM: Option<&[u8]> = Some(include_bytes!(concat!(env!("OUT_DIR"), "/nccl.so")));
#[cfg(not(nccl))]
const NCCL_SHIM: Option<&[u8]> = None;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum GpuError {
    #[error("this trainer was built against a torch without CUDA")]
    CpuBuild,
    #[error("libtorch's CUDA libraries did not load, as happens in the CPU image: {0}")]
    Libraries(String),
    #[error("no GPU is present: the NVIDIA driver (libcuda.so.1) is not installed, or not mounted in this container")]
    NoDriver,
    #[error("{wanted} GPUs are needed but this process sees {found} (CUDA_VISIBLE_DEVICES is {visible})")]
    TooFew { wanted: usize, found: usize, visible: String },
}

/// Checks that `cuda:0` to `cuda:{count - 1}` exist.
///
/// Call it before anything else in libtorch, which asks only once whether CUDA is there, and before starting
/// threads, since it sets environment variables.
pub fn require_gpus(count: usize) -> Result<(), GpuError> {
    // By default an NCCL error or timeout ends the process from a watchdog thread, leaving no word of the cause.
    for (name, value) in [("TORCH_NCCL_BLOCKING_WAIT", "1"), ("TORCH_NCCL_DUMP_ON_TIMEOUT", "0")] {
        if env::var_os(name).is_none() {
            // SAFETY: no other thread runs yet.
            unsafe { env::set_var(name, value) };
        }
    }
    nccl_factory()?;
    load("libcuda.so.1").map_err(|_| GpuError::NoDriver)?;
    let found = tch::Cuda::device_count() as usize;
    if found >= count {
        return Ok(());
    }
    let visible = env::var("CUDA_VISIBLE_DEVICES").map_or_else(|_| "not set".into(), |list| format!("{list:?}"));
    Err(GpuError::TooFew { wanted: count, found, visible })
}

pub(crate) fn nccl_factory() -> Result<Factory, GpuError> {
    static FACTORY: OnceLock<Result<Factory, GpuError>> = OnceLock::new();
    let load_all = || {
        let shim = NCCL_SHIM.ok_or(GpuError::CpuBuild)?;
        load_shim(shim).map_err(|error| GpuError::Libraries(error.to_string()))
    };
    FACTORY.get_or_init(load_all).clone()
}

fn load_shim(shim: &[u8]) -> Result<Factory, Box<dyn std::error::Error>> {
    load("libtorch_cuda.so")?;
    let mut file = File::from(memfd_create("rljob-nccl", MemfdFlags::CLOEXEC)?);
    file.write_all(shim)?;
    // The descriptor stays open, because the loader knows the library by this path.
    let library = load(&format!("/proc/self/fd/{}", file.into_raw_fd()))?;
    // SAFETY: the symbol is a function, and only the shim calls it, by its true type.
    Ok(Factory(*unsafe { library.get(b"rljob_nccl_backend") }?))
}

/// A library is never unloaded: libtorch keeps what it registers.
fn load(name: &str) -> Result<&'static Library, libloading::Error> {
    // SAFETY: these are libtorch's, NVIDIA's and our own libraries, all made to be loaded at run time.
    Ok(Box::leak(Box::new(unsafe { Library::open(Some(name), RTLD_NOW | RTLD_GLOBAL) }?)))
}
