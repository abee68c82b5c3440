//! The values that can be passed into and out of a graph.

use tch::Tensor;

use crate::error::Result;

/// A value that holds nothing but tensors. Implement it with [`tensors!`](crate::tensors).
pub trait Tensors: Sized {
    /// Returns the value with each tensor replaced, always in the same order. For an absent part, `replace` gets an
    /// undefined tensor, and its result is dropped.
    fn map(&self, replace: &mut dyn FnMut(&Tensor) -> Result<Tensor>) -> Result<Self>;

    fn flatten(&self) -> Vec<Tensor> {
        let mut all = Vec::new();
        let collected = self.map(&mut |tensor| {
            all.push(tensor.shallow_clone());
            Ok(tensor.shallow_clone())
        });
        collected.expect("collecting does not fail");
        all
    }
}

impl Tensors for Tensor {
    fn map(&self, replace: &mut dyn FnMut(&Tensor) -> Result<Tensor>) -> Result<Self> {
        replace(self)
    }
}

impl Tensors for () {
    fn map(&self, _: &mut dyn FnMut(&Tensor) -> Result<Tensor>) -> Result<Self> {
        Ok(())
    }
}

impl<T: Tensors> Tensors for Option<T> {
    fn map(&self, replace: &mut dyn FnMut(&Tensor) -> Result<Tensor>) -> Result<Self> {
        match self {
            Some(part) => part.map(replace).map(Some),
            None => replace(&Tensor::new()).map(|_| None),
        }
    }
}

impl<T: Tensors> Tensors for Vec<T> {
    fn map(&self, replace: &mut dyn FnMut(&Tensor) -> Result<Tensor>) -> Result<Self> {
        self.iter().map(|part| part.map(replace)).collect()
    }
}

impl<A: Tensors, B: Tensors> Tensors for (A, B) {
    fn map(&self, replace: &mut dyn FnMut(&Tensor) -> Result<Tensor>) -> Result<Self> {
        Ok((self.0.map(replace)?, self.1.map(replace)?))
    }
}

/// Implements [`Tensors`] for a struct, given all its fields.
#[macro_export]
macro_rules! tensors {
    ($type:ty { $($field:tt),+ }) => {
        impl $crate::graphs::Tensors for $type {
            fn map(
                &self,
                replace: &mut dyn FnMut(&tch::Tensor) -> $crate::error::Result<tch::Tensor>,
            ) -> $crate::error::Result<Self> {
                Ok(Self { $($field: $crate::graphs::Tensors::map(&self.$field, replace)?),+ })
            }
        }
    };
}

/// Returns a value that shares the tensors of `value`.
pub fn share<T: Tensors>(value: &T) -> Result<T> {
    value.map(&mut |tensor| Ok(tensor.shallow_clone()))
}

/// Like [`Tensors::map`], for a function that takes only defined tensors.
pub fn map_defined<T: Tensors>(value: &T, mut replace: impl FnMut(&Tensor) -> Result<Tensor>) -> Result<T> {
    value.map(&mut |tensor| if tensor.defined() { replace(tensor) } else { Ok(Tensor::new()) })
}
