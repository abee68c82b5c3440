//! Finds values in packed observations that would corrupt training.

use std::ops::Range;

use rljob_core::space::{Dtype, Space};

enum Rule {
    Finite(Dtype),
    /// Each `int64` is below its number of choices.
    Below(Vec<usize>),
    Binary,
}

/// The rule for one leaf of the observation space.
struct LeafRule {
    path: String,
    bytes: Range<usize>,
    rule: Rule,
}

/// Validates packed observations, with a rule for each leaf that can hold a bad value.
pub struct Validator(Vec<LeafRule>);

impl Validator {
    pub fn new(space: &Space) -> Self {
        let rules = space.leaves().into_iter().filter_map(|leaf| {
            let rule = match leaf.space {
                Space::Box { dtype: dtype @ (Dtype::F16 | Dtype::F32 | Dtype::F64), .. } => Rule::Finite(*dtype),
                Space::Discrete(size) => Rule::Below(vec![*size]),
                Space::MultiDiscrete(sizes) => Rule::Below(sizes.clone()),
                Space::MultiBinary(_) => Rule::Binary,
                _ => return None,
            };
            let bytes = leaf.offset..leaf.offset + leaf.bytes();
            Some(LeafRule { path: leaf.path, bytes, rule })
        });
        Self(rules.collect())
    }

    pub fn check(&self, observation: &[u8]) -> Result<(), String> {
        let broken = self.0.iter().find(|leaf| !leaf.rule.holds(&observation[leaf.bytes.clone()]));
        let Some(LeafRule { path, rule, .. }) = broken else { return Ok(()) };
        let what = match rule {
            Rule::Finite(_) => "NaN or infinity",
            Rule::Below(_) | Rule::Binary => "a value outside its space",
        };
        Err(format!("returned an observation with {what}{}{path}", if path.is_empty() { "" } else { " in " }))
    }
}

impl Rule {
    fn holds(&self, bytes: &[u8]) -> bool {
        const F16_EXPONENT: u16 = 0x7c00;
        match self {
            Self::Finite(Dtype::F16) => all(bytes, |value| u16::from_le_bytes(value) & F16_EXPONENT != F16_EXPONENT),
            Self::Finite(Dtype::F32) => all(bytes, |value| f32::from_le_bytes(value).is_finite()),
            // Models compute in float32.
            Self::Finite(_) => all(bytes, |value| (f64::from_le_bytes(value) as f32).is_finite()),
            Self::Below(sizes) => {
                bytes.as_chunks().0.iter().zip(sizes).all(|(value, &size)| u64::from_le_bytes(*value) < size as u64)
            }
            Self::Binary => all(bytes, |[value]| value <= 1),
        }
    }
}

/// Returns whether every `N`-byte value is valid. It does not stop at the first failure, so that it can be vectorized.
fn all<const N: usize>(bytes: &[u8], is_valid: impl Fn([u8; N]) -> bool) -> bool {
    bytes.as_chunks().0.iter().fold(true, |so_far, value| so_far & is_valid(*value))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_leaf_accepts_its_extreme_and_rejects_what_lies_beyond() {
        let floats = |dtype| Space::Box { dtype, shape: vec![1], low: vec![0.], high: vec![1.] };
        let pair = |a: i64, b: i64| [a.to_le_bytes(), b.to_le_bytes()].concat();
        let cases = [
            (floats(Dtype::F16), vec![0xff, 0xfb], vec![0x00, 0xfc]),
            (floats(Dtype::F32), f32::MAX.to_le_bytes().into(), f32::NAN.to_le_bytes().into()),
            (floats(Dtype::F64), 1e38f64.to_le_bytes().into(), 1e39f64.to_le_bytes().into()),
            (Space::Discrete(3), 2i64.to_le_bytes().into(), (-1i64).to_le_bytes().into()),
            (Space::MultiDiscrete(vec![5, 2]), pair(4, 1), pair(4, 2)),
            (Space::MultiBinary(2), vec![0, 1], vec![0, 2]),
        ];
        for (space, good, bad) in cases {
            let validator =
                Validator::new(&Space::Dict(vec![("a".into(), Space::MultiBinary(1)), ("b".into(), space)]));
            assert_eq!(validator.check(&[vec![1], good].concat()), Ok(()));
            assert!(validator.check(&[vec![1], bad].concat()).unwrap_err().ends_with(" in b"));
        }
    }
}
