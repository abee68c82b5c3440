//! The conventions of the shim's C interface.

use std::ffi::{CStr, c_char, c_int};

use tch::Device;

/// Returns a GPU's index, or -1 for the CPU.
pub fn device_index(device: Device) -> c_int {
    if let Device::Cuda(index) = device { index as c_int } else { -1 }
}

/// Converts a shim call's return value, which is null or an error message, into a result.
///
/// # Safety
/// `message` is what a shim call has just returned.
pub unsafe fn into_result(message: *mut c_char) -> Result<(), String> {
    // SAFETY: the caller guarantees that the shim allocated `message`, and that nothing else frees it.
    unsafe { take_string(message) }.map_or(Ok(()), Err)
}

/// Copies a C string and frees it. Returns `None` for null.
///
/// # Safety
/// `text` is null, or came from strdup and has no other owner.
pub unsafe fn take_string(text: *mut c_char) -> Option<String> {
    // SAFETY: the caller guarantees that `text` is a C string that may be freed.
    (!text.is_null()).then(|| unsafe {
        let owned = CStr::from_ptr(text).to_string_lossy().into_owned();
        libc::free(text.cast());
        owned
    })
}
