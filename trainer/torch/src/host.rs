//! Borrows a CPU tensor's memory as a slice.

use tch::{Device, Tensor, kind::Element};

fn parts<T: Element>(tensor: &Tensor) -> (*mut T, usize) {
    assert!(
        tensor.device() == Device::Cpu && tensor.kind() == T::KIND && tensor.is_contiguous(),
        "{tensor:?} is not a contiguous {:?} tensor on the CPU",
        T::KIND
    );
    match tensor.numel() {
        0 => (std::ptr::dangling_mut(), 0),
        count => (tensor.data_ptr().cast(), count),
    }
}

/// # Safety
///
/// Tensors share memory unknown to the borrow checker. Nothing may write to any view of this tensor while the slice lives.
pub unsafe fn host_slice<T: Element>(tensor: &Tensor) -> &[T] {
    let (data, count) = parts(tensor);
    // SAFETY: `parts` checked the device, type and layout, the borrow keeps the storage alive, and the caller rules out aliasing.
    unsafe { std::slice::from_raw_parts(data, count) }
}

/// # Safety
///
/// Tensors share memory unknown to the borrow checker. Nothing may use any view of this tensor while the slice lives.
pub unsafe fn host_slice_mut<T: Element>(tensor: &mut Tensor) -> &mut [T] {
    let (data, count) = parts(tensor);
    // SAFETY: as in `host_slice`.
    unsafe { std::slice::from_raw_parts_mut(data, count) }
}
