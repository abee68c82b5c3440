//! A CPU tensor's memory as a slice.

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

/// Tensors can share memory unknown to the borrow checker: write to no view of this one while the slice lives.
pub fn host_slice<T: Element>(tensor: &Tensor) -> &[T] {
    let (data, count) = parts(tensor);
    // SAFETY: `parts` checked the place, type and layout, and the borrow keeps the storage alive.
    unsafe { std::slice::from_raw_parts(data, count) }
}

/// Tensors can share memory unknown to the borrow checker: use no view of this one while the slice lives.
pub fn host_slice_mut<T: Element>(tensor: &mut Tensor) -> &mut [T] {
    let (data, count) = parts(tensor);
    // SAFETY: as in `host_slice`.
    unsafe { std::slice::from_raw_parts_mut(data, count) }
}
