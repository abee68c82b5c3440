//! The conventions of the shim's C interface.

use std::ffi::{CStr, c_char, c_int};

use tch::Device;

pub fn index(device: Device) -> c_int {
    if let Device::Cuda(index) = device { index as c_int } else { -1 }
}

/// # Safety
/// `message` is what a shim call has just returned.
pub unsafe fn checked(message: *mut c_char) -> Result<(), String> {
    if message.is_null() {
        return Ok(());
    }
    // SAFETY: it came from strdup, and nothing else holds it.
    unsafe {
        let text = CStr::from_ptr(message).to_string_lossy().into_owned();
        libc::free(message.cast());
        Err(text)
    }
}
