//! Asks NVIDIA's driver for its GPUs. This needs none of libtorch's CUDA libraries, and takes no GPU memory.

use std::{
    env,
    ffi::{CStr, c_char, c_int, c_uint},
};

use rljob_config::machine::{Gpu, Gpus, Version};

use crate::cuda::{load, symbol};

/// `CUDA_ERROR_NO_DEVICE` in cuda.h.
const NO_DEVICE: c_int = 100;
/// `CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR` in cuda.h.
const CAPABILITY_MAJOR: c_int = 75;
/// `CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR` in cuda.h.
const CAPABILITY_MINOR: c_int = 76;

/// Returns the visible GPUs, and the driver's version or the reason why the driver is unusable.
pub fn gpus() -> Gpus {
    let (driver, devices) = match query_driver() {
        Ok((version, devices)) => (Ok(version), devices),
        Err(cause) => (Err(cause), Vec::new()),
    };
    Gpus { driver, visible: env::var("CUDA_VISIBLE_DEVICES").ok(), devices }
}

fn query_driver() -> Result<(Version, Vec<Gpu>), String> {
    let driver = load("libcuda.so.1")
        .map_err(|_| "the NVIDIA driver (libcuda.so.1) is not installed, or not mounted in this container")?;
    let check = |code| if code == 0 { Ok(()) } else { Err(format!("the NVIDIA driver gave CUDA error {code}")) };
    // SAFETY: the types are the functions' signatures in cuda.h, and the name's buffer is passed with its length.
    unsafe {
        let init: extern "C" fn(c_uint) -> c_int = symbol(driver, "cuInit")?;
        let get_version: extern "C" fn(&mut c_int) -> c_int = symbol(driver, "cuDriverGetVersion")?;
        let get_count: extern "C" fn(&mut c_int) -> c_int = symbol(driver, "cuDeviceGetCount")?;
        let get_handle: extern "C" fn(&mut c_int, c_int) -> c_int = symbol(driver, "cuDeviceGet")?;
        let get_name: extern "C" fn(*mut c_char, c_int, c_int) -> c_int = symbol(driver, "cuDeviceGetName")?;
        let get_memory: extern "C" fn(&mut usize, c_int) -> c_int = symbol(driver, "cuDeviceTotalMem_v2")?;
        let get_uuid: extern "C" fn(&mut [u8; 16], c_int) -> c_int = symbol(driver, "cuDeviceGetUuid_v2")?;
        let get_attribute: extern "C" fn(&mut c_int, c_int, c_int) -> c_int = symbol(driver, "cuDeviceGetAttribute")?;

        let mut version = 0;
        let mut count = 0;
        check(get_version(&mut version))?;
        match init(0) {
            NO_DEVICE => {}
            code => check(code).and_then(|()| check(get_count(&mut count)))?,
        }
        let describe = |index| {
            let mut handle = 0;
            check(get_handle(&mut handle, index))?;
            let mut name = [0u8; 256];
            check(get_name(name.as_mut_ptr().cast(), name.len() as c_int, handle))?;
            let mut memory = 0;
            check(get_memory(&mut memory, handle))?;
            let mut uuid = [0; 16];
            check(get_uuid(&mut uuid, handle))?;
            let (mut major, mut minor) = (0, 0);
            check(get_attribute(&mut major, CAPABILITY_MAJOR, handle))?;
            check(get_attribute(&mut minor, CAPABILITY_MINOR, handle))?;
            let name = CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into();
            let capability = Version { major: major as u32, minor: minor as u32 };
            Ok(Gpu { name, uuid: format_uuid(uuid), memory_bytes: memory as u64, capability })
        };
        let devices = (0..count).map(describe).collect::<Result<_, String>>()?;
        Ok((Version::from_cuda(version as u32), devices))
    }
}

/// Formats a UUID as nvidia-smi prints it.
fn format_uuid(uuid: [u8; 16]) -> String {
    let digits = format!("{:032x}", u128::from_be_bytes(uuid));
    format!("GPU-{}", [0..8, 8..12, 12..16, 16..20, 20..32].map(|part| &digits[part]).join("-"))
}
