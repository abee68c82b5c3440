//! Eight floats at a time, in AVX2 registers or in plain arrays.

pub const LANES: usize = 8;

pub trait Lanes: Copy {
    fn load(values: &[f32; LANES]) -> Self;
    fn store(self) -> [f32; LANES];
    fn splat(value: f32) -> Self;
    /// `self * factor + addend`.
    fn mul_add(self, factor: Self, addend: Self) -> Self;
    fn mul(self, other: Self) -> Self;
    fn div(self, other: Self) -> Self;
    /// A NaN stays one.
    fn clamp(self, low: f32, high: f32) -> Self;
}

/// Arrays that the compiler vectorises for whatever the target always has.
#[derive(Clone, Copy)]
pub struct Portable([f32; LANES]);

impl Lanes for Portable {
    #[inline(always)]
    fn load(values: &[f32; LANES]) -> Self {
        Self(*values)
    }
    #[inline(always)]
    fn store(self) -> [f32; LANES] {
        self.0
    }
    #[inline(always)]
    fn splat(value: f32) -> Self {
        Self([value; LANES])
    }
    #[inline(always)]
    fn mul_add(self, factor: Self, addend: Self) -> Self {
        Self(std::array::from_fn(|lane| self.0[lane] * factor.0[lane] + addend.0[lane]))
    }
    #[inline(always)]
    fn mul(self, other: Self) -> Self {
        Self(std::array::from_fn(|lane| self.0[lane] * other.0[lane]))
    }
    #[inline(always)]
    fn div(self, other: Self) -> Self {
        Self(std::array::from_fn(|lane| self.0[lane] / other.0[lane]))
    }
    #[inline(always)]
    fn clamp(self, low: f32, high: f32) -> Self {
        Self(self.0.map(|value| value.clamp(low, high)))
    }
}

#[cfg(target_arch = "x86_64")]
#[expect(unsafe_code, reason = "intrinsics")]
pub mod avx2 {
    use std::arch::x86_64::*;

    use super::{LANES, Lanes};
    use crate::mlp::kernel::{Kernel, Layer, Rows, dense, differentiate};

    /// Private, so that it is used only by the kernel below, which exists only where AVX2 and FMA do.
    #[derive(Clone, Copy)]
    struct Avx2(__m256);

    impl Lanes for Avx2 {
        #[inline(always)]
        fn load(values: &[f32; LANES]) -> Self {
            Self(bytemuck::cast(*values))
        }
        #[inline(always)]
        fn store(self) -> [f32; LANES] {
            bytemuck::cast(self.0)
        }
        #[inline(always)]
        fn splat(value: f32) -> Self {
            // SAFETY: see the type.
            Self(unsafe { _mm256_set1_ps(value) })
        }
        #[inline(always)]
        fn mul_add(self, factor: Self, addend: Self) -> Self {
            // SAFETY: see the type.
            Self(unsafe { _mm256_fmadd_ps(self.0, factor.0, addend.0) })
        }
        #[inline(always)]
        fn mul(self, other: Self) -> Self {
            // SAFETY: see the type.
            Self(unsafe { _mm256_mul_ps(self.0, other.0) })
        }
        #[inline(always)]
        fn div(self, other: Self) -> Self {
            // SAFETY: see the type.
            Self(unsafe { _mm256_div_ps(self.0, other.0) })
        }
        #[inline(always)]
        fn clamp(self, low: f32, high: f32) -> Self {
            // SAFETY: see the type. Both instructions return their second operand for a NaN.
            Self(unsafe { _mm256_min_ps(Self::splat(high).0, _mm256_max_ps(Self::splat(low).0, self.0)) })
        }
    }

    #[target_feature(enable = "avx2,fma")]
    fn run(layer: &Layer, inputs: Rows<'_>, outputs: &mut [f32]) {
        dense::<Avx2>(layer, inputs, outputs);
    }

    #[target_feature(enable = "avx2,fma")]
    fn run_back(sums: &mut Layer, inputs: Rows<'_>, outputs: &[f32], deltas: &mut [f32]) {
        differentiate::<Avx2>(sums, inputs, outputs, deltas);
    }

    pub fn kernel() -> Option<Kernel> {
        let kernel = Kernel {
            // SAFETY: the function is handed out only after the processor has been asked.
            apply: |layer, inputs, outputs| unsafe { run(layer, inputs, outputs) },
            // SAFETY: as above.
            differentiate: |sums, inputs, outputs, deltas| unsafe { run_back(sums, inputs, outputs, deltas) },
        };
        (is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma")).then_some(kernel)
    }
}
