//! Asks NVIDIA's driver for its GPUs. This needs none of libtorch's CUDA half, and takes no memory on them.

use std::{
    env,
    ffi::{CStr, c_char, c_int, c_uint},
};

use rljob_config::machine::{Gpu, Gpus, Version};

use crate::cuda::{load, symbol};

const NO_DEVICE: c_int = 100;
/// The attributes that hold the two parts of a GPU's compute capability.
const CAPABILITY: [c_int; 2] = [75, 76];

pub fn gpus() -> Gpus {
    let (driver, devices) = match survey() {
        Ok((version, devices)) => (Ok(version), devices),
        Err(cause) => (Err(cause), Vec::new()),
    };
    Gpus { driver, visible: env::var("CUDA_VISIBLE_DEVICES").ok(), devices }
}

fn survey() -> Result<(Version, Vec<Gpu>), String> {
    let driver = load("libcuda.so.1")
        .map_err(|_| "the NVIDIA driver (libcuda.so.1) is not installed, or not mounted in this container")?;
    let sound = |code| if code == 0 { Ok(()) } else { Err(format!("the NVIDIA driver gave CUDA error {code}")) };
    // SAFETY: these are the signatures in cuda.h, and the name's buffer is as long as the driver is told.
    unsafe {
        let init: extern "C" fn(c_uint) -> c_int = symbol(driver, "cuInit")?;
        let version_of: extern "C" fn(&mut c_int) -> c_int = symbol(driver, "cuDriverGetVersion")?;
        let count_of: extern "C" fn(&mut c_int) -> c_int = symbol(driver, "cuDeviceGetCount")?;
        let handle_of: extern "C" fn(&mut c_int, c_int) -> c_int = symbol(driver, "cuDeviceGet")?;
        let name_of: extern "C" fn(*mut c_char, c_int, c_int) -> c_int = symbol(driver, "cuDeviceGetName")?;
        let memory_of: extern "C" fn(&mut usize, c_int) -> c_int = symbol(driver, "cuDeviceTotalMem_v2")?;
        let uuid_of: extern "C" fn(&mut [u8; 16], c_int) -> c_int = symbol(driver, "cuDeviceGetUuid_v2")?;
        let attribute_of: extern "C" fn(&mut c_int, c_int, c_int) -> c_int = symbol(driver, "cuDeviceGetAttribute")?;

        let (mut version, mut count) = (0, 0);
        sound(version_of(&mut version))?;
        match init(0) {
            NO_DEVICE => {}
            code => sound(code).and_then(|()| sound(count_of(&mut count)))?,
        }
        let describe = |index| {
            let (mut handle, mut name, mut memory) = (0, [0u8; 256], 0);
            sound(handle_of(&mut handle, index))?;
            sound(name_of(name.as_mut_ptr().cast(), name.len() as c_int, handle))?;
            sound(memory_of(&mut memory, handle))?;
            let (mut uuid, mut major, mut minor) = ([0; 16], 0, 0);
            sound(uuid_of(&mut uuid, handle))?;
            sound(attribute_of(&mut major, CAPABILITY[0], handle))?;
            sound(attribute_of(&mut minor, CAPABILITY[1], handle))?;
            let name = CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into();
            let capability = Version { major: major as u32, minor: minor as u32 };
            Ok(Gpu { name, uuid: printed(uuid), memory_bytes: memory as u64, capability })
        };
        let devices = (0..count).map(describe).collect::<Result<_, String>>()?;
        Ok((Version::of_cuda(version as u32), devices))
    }
}

/// As nvidia-smi prints it.
fn printed(uuid: [u8; 16]) -> String {
    let digits = format!("{:032x}", u128::from_be_bytes(uuid));
    format!("GPU-{}", [0..8, 8..12, 12..16, 16..20, 20..32].map(|part| &digits[part]).join("-"))
}
