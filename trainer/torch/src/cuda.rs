//! Loads libtorch's CUDA half, which costs 235 MB, only in the processes that use a GPU.

use std::{
    ffi::{c_char, c_int},
    fs::{self, File},
    io::Write,
    os::fd::IntoRawFd,
    path::PathBuf,
    ptr,
    sync::OnceLock,
};

use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_NOW};
use rljob_config::machine::{CudaSupport, Version};
use rustix::fs::{MemfdFlags, memfd_create};

use crate::{
    GpuError,
    shim::{checked, take_text},
};

/// `shim/cuda.cpp` as a shared object. It travels inside the binary, so that there is one file to install.
#[cfg(nccl)]
const SHIM: Option<&[u8]> = Some(include_bytes!(concat!(env!("OUT_DIR"), "/cuda.so")));
#[cfg(not(nccl))]
const SHIM: Option<&[u8]> = None;

/// What the libtorch of this process needs of a GPU and its driver.
pub fn cuda_support() -> Result<CudaSupport, GpuError> {
    let mut description = ptr::null_mut();
    // SAFETY: these are their signatures in the shim. The result and the description are both the caller's to free.
    let (version, description) = unsafe {
        let version: extern "C" fn() -> i64 = from_shim("rljob_cuda_version")?;
        let describe: extern "C" fn(&mut *mut c_char) -> *mut c_char = from_shim("rljob_cuda_build")?;
        (version(), checked(describe(&mut description)).ok().and_then(|()| take_text(description)))
    };
    Ok(CudaSupport::new(Version::of_cuda(version as u32), &description.unwrap_or_default()))
}

pub fn nccl_version() -> Result<String, GpuError> {
    let mut version = 0;
    // SAFETY: this is its signature in nccl.h.
    let ask: extern "C" fn(&mut c_int) -> c_int = unsafe { from_shim("ncclGetVersion") }?;
    ask(&mut version);
    Ok(format!("{}.{}.{}", version / 10_000, version / 100 % 100, version % 100))
}

/// A function of the shim, or of a library beneath it.
///
/// # Safety
/// `T` is the function's type.
pub(crate) unsafe fn from_shim<T: Copy>(name: &str) -> Result<T, GpuError> {
    static LOADED: OnceLock<Result<&Library, GpuError>> = OnceLock::new();
    let load_all =
        || load_shim(SHIM.ok_or(GpuError::CpuBuild)?).map_err(|error| GpuError::Libraries(error.to_string()));
    // SAFETY: the caller's promise.
    unsafe { symbol(LOADED.get_or_init(load_all).clone()?, name) }.map_err(GpuError::Libraries)
}

fn load_shim(shim: &[u8]) -> Result<&'static Library, Box<dyn std::error::Error>> {
    load("libtorch_cuda.so")?;
    preload_compiler();
    let mut file = File::from(memfd_create("rljob-cuda", MemfdFlags::CLOEXEC)?);
    file.write_all(shim)?;
    // The descriptor stays open, because the loader knows the library by this path.
    Ok(load(&format!("/proc/self/fd/{}", file.into_raw_fd()))?)
}

/// cuDNN and libtorch compile some kernels as they run. In the wheels, NVRTC cannot find its own built-ins.
fn preload_compiler() {
    let folder = loaded_file("libcudart.so").and_then(|runtime| runtime.parent()?.read_dir().ok());
    for entry in folder.into_iter().flatten().flatten() {
        if entry.file_name().to_string_lossy().starts_with("libnvrtc-builtins.so") {
            // Most jobs compile nothing, and one that does gets NVRTC's own error.
            load(&entry.path().to_string_lossy()).ok();
        }
    }
}

/// The file behind a library of this process whose name starts with `name`.
pub fn loaded_file(name: &str) -> Option<PathBuf> {
    let maps = fs::read_to_string("/proc/self/maps").ok()?;
    let mut files = maps.lines().filter_map(|line| Some(PathBuf::from(&line[line.find('/')?..])));
    files.find(|file| file.file_name().is_some_and(|own| own.to_string_lossy().starts_with(name)))
}

/// A library is never unloaded: libtorch keeps what it registers.
pub(crate) fn load(name: &str) -> Result<&'static Library, libloading::Error> {
    // SAFETY: these are libtorch's, NVIDIA's and our own libraries, all made to be loaded at run time.
    Ok(Box::leak(Box::new(unsafe { Library::open(Some(name), RTLD_NOW | RTLD_GLOBAL) }?)))
}

/// # Safety
/// `T` is the symbol's type.
pub(crate) unsafe fn symbol<T: Copy>(library: &'static Library, name: &str) -> Result<T, String> {
    // SAFETY: the caller's promise.
    unsafe { library.get::<T>(name.as_bytes()) }.map(|found| *found).map_err(|error| error.to_string())
}

#[cfg(all(test, nccl))]
mod tests {
    use std::{
        ffi::c_void,
        ptr::{null, null_mut},
    };

    use super::*;

    #[test]
    fn a_kernel_compiles_at_run_time_once_the_libraries_are_loaded() {
        type Create =
            extern "C" fn(&mut *mut c_void, *const c_char, *const c_char, c_int, *const c_void, *const c_void) -> c_int;
        nccl_version().unwrap();
        let runtime = loaded_file("libcudart.so").unwrap();
        let name = runtime.file_name().unwrap().to_string_lossy().replace("cudart", "nvrtc");
        let nvrtc = load(&runtime.with_file_name(name).to_string_lossy()).unwrap();
        // SAFETY: these are the signatures in nvrtc.h.
        let (create, compile): (Create, extern "C" fn(*mut c_void, c_int, *const c_void) -> c_int) =
            unsafe { (symbol(nvrtc, "nvrtcCreateProgram").unwrap(), symbol(nvrtc, "nvrtcCompileProgram").unwrap()) };
        let mut program = null_mut();
        assert_eq!(create(&mut program, c"__global__ void idle() {}".as_ptr(), null(), 0, null(), null()), 0);
        assert_eq!(compile(program, 0, null()), 0);
    }
}
