//! Asks NVIDIA's driver for its GPUs. This needs none of libtorch's CUDA half, and takes no memory on them.

use std::{
    env,
    ffi::{CStr, c_char, c_int, c_uint},
};

use rljob_crds::machine::{Gpu, Gpus};

use crate::cuda::{load, symbol};

const NO_DEVICE: c_int = 100;

pub fn gpus() -> Gpus {
    let (driver, devices) = match survey() {
        Ok((version, devices)) => (Ok(version), devices),
        Err(cause) => (Err(cause), Vec::new()),
    };
    Gpus { driver, visible: env::var("CUDA_VISIBLE_DEVICES").ok(), devices }
}

fn survey() -> Result<(String, Vec<Gpu>), String> {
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
            let name = CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into();
            Ok(Gpu { name, memory_bytes: memory as u64 })
        };
        let devices = (0..count).map(describe).collect::<Result<_, String>>()?;
        Ok((format!("CUDA {}.{}", version / 1000, version % 1000 / 10), devices))
    }
}
