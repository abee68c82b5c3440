//! Dense layers whose matrix products, in the backward pass too, come from `rljob_kernels::product`.

use std::{
    slice,
    sync::atomic::{AtomicPtr, Ordering::Relaxed},
};

use rljob_kernels::{
    parallel,
    product::{Matrix, Product},
};
use rljob_torch::linear::{RawMatrix, RawProduct};
use tch::{TchError, Tensor};

/// A helper thread is worth its while for this many multiplications.
const WORK_PER_HELPER: usize = 1 << 22;

pub fn linear(inputs: &Tensor, weight: &Tensor, bias: &Tensor) -> Result<Tensor, TchError> {
    rljob_torch::linear::linear(inputs, weight, bias, multiply)
}

unsafe extern "C" fn multiply(&RawProduct { left, right, bias, result }: &RawProduct, part: usize, parts: usize) {
    // SAFETY: the shim keeps the tensors alive and unchanged during the call, and gives each part to one thread.
    unsafe {
        let [left, right] = [left, right].map(|RawMatrix { values, shape, strides }| Matrix {
            values: slice::from_raw_parts(values, Matrix::span(shape, strides)),
            shape,
            strides,
        });
        let bias = (!bias.is_null()).then(|| slice::from_raw_parts(bias, right.shape[1]));
        // Where libtorch's threads share the product, all must divide it alike.
        let threads = if parts == 1 { parallel::threads() } else { 1 };
        let pieces = (left.shape[0] * left.shape[1] * right.shape[1] / WORK_PER_HELPER).clamp(1, threads);
        let result = AtomicPtr::new(result);
        parallel::for_each(part * pieces..(part + 1) * pieces, |piece| {
            Product { left, right, bias }.write(result.load(Relaxed), piece, parts * pieces);
        });
    }
}
