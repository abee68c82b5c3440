//! Loads libtorch's CUDA libraries, which cost 235 MB, only in the processes that use a GPU.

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
    error::GpuError,
    shim::{into_result, take_string},
};

/// The CUDA part of the shim, as a shared object. It is embedded in the binary, so that there is one file to install.
#[cfg(nccl)]
const SHIM: Option<&[u8]> = Some(include_bytes!(concat!(env!("OUT_DIR"), "/cuda.so")));
#[cfg(not(nccl))]
const SHIM: Option<&[u8]> = None;

/// Returns what the loaded libtorch requires of a GPU and its driver.
pub fn cuda_support() -> Result<CudaSupport, GpuError> {
    let mut description = ptr::null_mut();
    // SAFETY: the type is the function's signature in the shim.
    let get_version: extern "C" fn() -> i64 = unsafe { shim_function("rljob_cuda_version") }?;
    // SAFETY: the type is the function's signature in the shim.
    let describe_build: extern "C" fn(&mut *mut c_char) -> *mut c_char = unsafe { shim_function("rljob_cuda_build") }?;
    let version = get_version();
    // SAFETY: the shim allocates both the error message and the description for the caller to free.
    let description =
        unsafe { into_result(describe_build(&mut description)).ok().and_then(|()| take_string(description)) };
    Ok(CudaSupport::new(Version::from_cuda(version as u32), &description.unwrap_or_default()))
}

/// Returns NCCL's version as `major.minor.patch`.
pub fn nccl_version() -> Result<String, GpuError> {
    let mut version = 0;
    // SAFETY: the type is the function's signature in nccl.h.
    let get_version: extern "C" fn(&mut c_int) -> c_int = unsafe { shim_function("ncclGetVersion") }?;
    get_version(&mut version);
    Ok(format!("{}.{}.{}", version / 10_000, version / 100 % 100, version % 100))
}

/// Looks up a function of the CUDA shim, or of a library that the shim links. The first call loads them.
///
/// # Safety
/// `T` is the function's type.
pub(crate) unsafe fn shim_function<T: Copy>(name: &str) -> Result<T, GpuError> {
    static LOADED: OnceLock<Result<&Library, GpuError>> = OnceLock::new();
    let load_all =
        || load_shim(SHIM.ok_or(GpuError::CpuBuild)?).map_err(|error| GpuError::Libraries(error.to_string()));
    // SAFETY: the caller guarantees the type.
    unsafe { symbol(LOADED.get_or_init(load_all).clone()?, name) }.map_err(GpuError::Libraries)
}

fn load_shim(shim: &[u8]) -> Result<&'static Library, Box<dyn std::error::Error>> {
    load("libtorch_cuda.so")?;
    preload_nvrtc_builtins();
    let mut file = File::from(memfd_create("rljob-cuda", MemfdFlags::CLOEXEC)?);
    file.write_all(shim)?;
    // The descriptor stays open, because the loader knows the library by this path.
    Ok(load(&format!("/proc/self/fd/{}", file.into_raw_fd()))?)
}

/// Loads NVRTC's built-ins, which NVRTC cannot find by itself in the wheels. cuDNN and libtorch need them to compile
/// some kernels at run time.
fn preload_nvrtc_builtins() {
    let folder = loaded_file("libcudart.so").and_then(|runtime| runtime.parent()?.read_dir().ok());
    for entry in folder.into_iter().flatten().flatten() {
        if entry.file_name().to_string_lossy().starts_with("libnvrtc-builtins.so") {
            // A failure is ignored: most jobs compile nothing, and a job that does gets NVRTC's error.
            load(&entry.path().to_string_lossy()).ok();
        }
    }
}

/// Returns the path of a loaded library whose file name starts with `name`.
pub fn loaded_file(name: &str) -> Option<PathBuf> {
    let maps = fs::read_to_string("/proc/self/maps").ok()?;
    let mut files = maps.lines().filter_map(|line| Some(PathBuf::from(&line[line.find('/')?..])));
    files.find(|file| file.file_name().is_some_and(|file_name| file_name.to_string_lossy().starts_with(name)))
}

/// Loads a library and never unloads it, because libtorch keeps pointers to what the library registers.
pub(crate) fn load(name: &str) -> Result<&'static Library, libloading::Error> {
    // SAFETY: only libtorch's libraries, NVIDIA's and the shim are loaded, and all are made to be loaded at run time.
    Ok(Box::leak(Box::new(unsafe { Library::open(Some(name), RTLD_NOW | RTLD_GLOBAL) }?)))
}

/// # Safety
/// `T` is the symbol's type.
pub(crate) unsafe fn symbol<T: Copy>(library: &'static Library, name: &str) -> Result<T, String> {
    // SAFETY: the caller guarantees the type.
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
