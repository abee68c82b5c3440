//! The kernels that work on whole vectors: the optimizer, the scan over time and the backward passes on a tape.

use rljob_kernels::{
    optimizer::{self, Real, StepRule},
    returns,
};
use rljob_torch::{host_slice, host_slice_mut};
use tch::{Kind, Tensor, kind::Element};

use crate::{error::Result, tape::TapeEntry};

/// Returns a copy of the values of a contiguous CPU tensor.
pub fn to_vec<T: Element + Copy>(tensor: &Tensor) -> Vec<T> {
    // SAFETY: the slice lives only for the copy, during which nothing else runs.
    unsafe { host_slice(tensor) }.to_vec()
}

/// Returns the Euclidean norm as an f64 tensor of one element.
pub fn norm(vector: &Tensor) -> Result<Tensor> {
    // SAFETY: the slice lives only for the sum, during which nothing else runs.
    let norm = unsafe {
        match vector.f_kind()? {
            Kind::Double => optimizer::norm(host_slice::<f64>(vector)),
            _ => optimizer::norm(host_slice::<f32>(vector)),
        }
    };
    Ok(Tensor::f_from_slice(&[norm])?)
}

/// Takes one optimizer step in place. `moments` are the optimizer's first and second moments.
pub fn optimizer_step(rule: StepRule, parameters: &mut Tensor, gradient: &Tensor, moments: [&mut Tensor; 2]) {
    fn step<T: Real + Element>(rule: StepRule, parameters: &mut Tensor, gradient: &Tensor, [m, v]: [&mut Tensor; 2]) {
        // SAFETY: the four tensors are separate allocations, and no other operation runs while the slices live.
        unsafe {
            optimizer::step::<T>(
                rule,
                host_slice_mut(parameters),
                host_slice(gradient),
                host_slice_mut(m),
                host_slice_mut(v),
            );
        }
    }
    let step = if parameters.kind() == Kind::Double { step::<f64> } else { step::<f32> };
    step(rule, parameters, gradient, moments);
}

/// Solves `x[t] = a[t] + b[t] x[t + 1]` for f64 vectors.
pub fn reverse_scan(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    let mut values = to_vec(a);
    returns::reverse_scan(&mut values, &to_vec(b));
    Ok(Tensor::f_from_slice(&values)?)
}

/// Runs the backward pass of a kernel, and adds its result to `parameter_gradient`.
pub fn run_backward(entry: TapeEntry, output_gradient: &[f32], parameter_gradient: &mut Tensor) {
    // SAFETY: a kernel's backward pass reads only the parameters and its own activations, never the gradient buffer.
    (entry.backward)(output_gradient, unsafe { host_slice_mut(parameter_gradient) });
}
