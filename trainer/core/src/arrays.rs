//! Typed arrays in host memory. Checkpoints and columns of experience are made of them.

use std::collections::BTreeMap;

use bytemuck::Pod;

use crate::space::Dtype;

/// A Rust type that [`Values`] can hold.
pub trait Element: Pod {
    const DTYPE: Dtype;
}

macro_rules! elements {
    ($($type:ty => $dtype:ident),+) => {
        $(impl Element for $type {
            const DTYPE: Dtype = Dtype::$dtype;
        })+
    };
}
elements!(u8 => U8, i32 => I32, u32 => U32, i64 => I64, u64 => U64, f32 => F32, f64 => F64);

/// A list of numbers whose type is known only at run time.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Values {
    dtype: Dtype,
    /// The bytes are stored in 64-bit words, so that they are aligned for every type. Unused bytes are zero.
    words: Vec<u64>,
    byte_count: usize,
}

impl Values {
    pub fn zeros(dtype: Dtype, count: usize) -> Self {
        let byte_count = count * dtype.bytes();
        Self { dtype, words: vec![0; byte_count.div_ceil(8)], byte_count }
    }

    pub fn from_slice<T: Element>(values: &[T]) -> Self {
        Self::from_bytes(T::DTYPE, bytemuck::cast_slice(values))
    }

    /// `bytes` must hold a whole number of little-endian values.
    pub fn from_bytes(dtype: Dtype, bytes: &[u8]) -> Self {
        let mut values = Self::zeros(dtype, 0);
        values.extend_from_bytes(bytes);
        values
    }

    pub fn dtype(&self) -> Dtype {
        self.dtype
    }

    pub fn count(&self) -> usize {
        self.byte_count / self.dtype.bytes()
    }

    pub fn bytes(&self) -> &[u8] {
        &bytemuck::cast_slice(&self.words)[..self.byte_count]
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        &mut bytemuck::cast_slice_mut(&mut self.words)[..self.byte_count]
    }

    /// Returns `None` if the values have another type.
    pub fn as_slice<T: Element>(&self) -> Option<&[T]> {
        (self.dtype == T::DTYPE).then(|| bytemuck::cast_slice(self.bytes()))
    }

    /// Returns `None` if the values have another type.
    pub fn as_mut_slice<T: Element>(&mut self) -> Option<&mut [T]> {
        (self.dtype == T::DTYPE).then(|| bytemuck::cast_slice_mut(self.bytes_mut()))
    }

    pub fn extend_from_bytes(&mut self, bytes: &[u8]) {
        assert!(bytes.len().is_multiple_of(self.dtype.bytes()), "the bytes are a whole number of values");
        let start = self.byte_count;
        self.byte_count += bytes.len();
        self.words.resize(self.byte_count.div_ceil(8), 0);
        self.bytes_mut()[start..].copy_from_slice(bytes);
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Array {
    pub shape: Vec<usize>,
    /// The values in row-major order.
    pub values: Values,
}

pub type Arrays = BTreeMap<String, Array>;

/// Everything that training changes in an agent, as named arrays.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StateDict {
    /// The parameters, normalizers and buffers.
    pub weights: Arrays,
    /// The state that only training needs: that of the optimizers, and any other state of the algorithm.
    pub optimizer: Arrays,
}
