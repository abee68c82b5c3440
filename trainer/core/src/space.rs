//! Gymnasium's spaces, and how an observation is packed into bytes.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The maximum size in bytes of one observation.
pub const MAX_OBSERVATION_BYTES: usize = 16 << 20;
/// The key of a dictionary observation that holds the action mask: one value for each logit, zero if forbidden.
pub const ACTION_MASK: &str = "action_mask";

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Spaces {
    pub observation: Space,
    pub action: Space,
    /// JSON that says how a Python environment's own spaces map to these, as `rljob/worker/interface.py` writes it.
    /// A checkpoint of the first release has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub interface: Option<String>,
    /// The observation bounds of a Python environment as text, if its copies agree on them.
    /// They take no part in equality, since the model
    /// does not use them and copies may differ in them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub observation_bounds: Option<String>,
}

impl PartialEq for Spaces {
    fn eq(&self, other: &Self) -> bool {
        self.observation == other.observation && self.action == other.action && self.interface == other.interface
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Space {
    /// `low` and `high` hold one bound for all elements, or one for each.
    Box {
        dtype: Dtype,
        shape: Vec<usize>,
        #[serde(with = "bounds")]
        low: Vec<f64>,
        #[serde(with = "bounds")]
        high: Vec<f64>,
    },
    /// Values count from 0.
    Discrete(usize),
    MultiDiscrete(Vec<usize>),
    MultiBinary(usize),
    Tuple(Vec<Space>),
    Dict(Vec<(String, Space)>),
}

/// Bounds are stored as text, since JSON has no infinity.
mod bounds {
    use serde::{Deserialize, Deserializer, Serializer, de::Error};

    pub fn serialize<S: Serializer>(bounds: &[f64], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(bounds.iter().map(|bound| format!("{bound:?}")))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<f64>, D::Error> {
        Vec::<String>::deserialize(deserializer)?.iter().map(|bound| bound.parse().map_err(D::Error::custom)).collect()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Dtype {
    Bool,
    U8,
    I8,
    U16,
    I16,
    U32,
    I32,
    U64,
    I64,
    F16,
    F32,
    F64,
}

impl Dtype {
    /// Each variant, in order, with its NumPy name and its size in bytes.
    const ALL: [(Self, &str, usize); 12] = [
        (Self::Bool, "bool", 1),
        (Self::U8, "uint8", 1),
        (Self::I8, "int8", 1),
        (Self::U16, "uint16", 2),
        (Self::I16, "int16", 2),
        (Self::U32, "uint32", 4),
        (Self::I32, "int32", 4),
        (Self::U64, "uint64", 8),
        (Self::I64, "int64", 8),
        (Self::F16, "float16", 2),
        (Self::F32, "float32", 4),
        (Self::F64, "float64", 8),
    ];

    pub fn name(self) -> &'static str {
        Self::ALL[self as usize].1
    }

    pub fn bytes(self) -> usize {
        Self::ALL[self as usize].2
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.iter().find(|entry| entry.1 == name).map(|entry| entry.0)
    }
}

/// One array of a packed observation. Leaves follow each other depth first, little-endian, with no padding.
#[derive(Clone, Debug, PartialEq)]
pub struct Leaf<'a> {
    /// Keys and tuple indices from the root, joined by dots. Empty for the root itself.
    pub path: String,
    pub space: &'a Space,
    /// `int64` for discrete values and `int8` for binary ones, as in Gymnasium.
    pub dtype: Dtype,
    pub shape: Vec<usize>,
    pub offset: usize,
}

impl Leaf<'_> {
    pub fn elements(&self) -> usize {
        self.shape.iter().fold(1, |product, &size| product.saturating_mul(size))
    }

    pub fn bytes(&self) -> usize {
        self.elements().saturating_mul(self.dtype.bytes())
    }
}

impl Space {
    /// Returns a float32 vector whose elements lie between `-high` and `high`.
    pub fn symmetric(high: &[f64]) -> Self {
        let low = high.iter().map(|bound| -bound).collect();
        Self::Box { dtype: Dtype::F32, shape: vec![high.len()], low, high: high.to_vec() }
    }

    pub fn leaves(&self) -> Vec<Leaf<'_>> {
        let mut leaves = Vec::new();
        self.collect("", &mut leaves);
        leaves
    }

    /// Returns the size of one packed observation.
    pub fn bytes(&self) -> usize {
        end_of(&self.leaves())
    }

    fn collect<'a>(&'a self, path: &str, leaves: &mut Vec<Leaf<'a>>) {
        let child = |key: &dyn fmt::Display| if path.is_empty() { key.to_string() } else { format!("{path}.{key}") };
        let (dtype, shape) = match self {
            Self::Box { dtype, shape, .. } => (*dtype, shape.clone()),
            Self::Discrete(_) => (Dtype::I64, vec![]),
            Self::MultiDiscrete(sizes) => (Dtype::I64, vec![sizes.len()]),
            Self::MultiBinary(count) => (Dtype::I8, vec![*count]),
            Self::Tuple(spaces) => {
                return spaces.iter().enumerate().for_each(|(index, space)| space.collect(&child(&index), leaves));
            }
            Self::Dict(entries) => return entries.iter().for_each(|(key, space)| space.collect(&child(key), leaves)),
        };
        leaves.push(Leaf { path: path.into(), space: self, dtype, shape, offset: end_of(leaves) });
    }

    /// Refuses a space that holds nothing, is too large, or whose bounds do not fit its shape.
    pub fn check(&self) -> Result<(), String> {
        if !(1..=MAX_OBSERVATION_BYTES).contains(&self.bytes()) {
            return Err(format!("{self} takes {} bytes; the limits are 1 and {MAX_OBSERVATION_BYTES}", self.bytes()));
        }
        let choices = |size: &usize| (1..=1 << 24).contains(size);
        for leaf in self.leaves() {
            let is_valid = match leaf.space {
                Self::Box { low, high, .. } => {
                    [low, high].iter().all(|bound| [1, leaf.elements()].contains(&bound.len()))
                }
                Self::Discrete(size) => choices(size),
                Self::MultiDiscrete(sizes) => sizes.iter().all(choices),
                _ => true,
            };
            if !is_valid || leaf.elements() == 0 {
                return Err(format!("{} is empty, has over 2^24 choices or has bounds of another shape", leaf.space));
            }
        }
        Ok(())
    }
}

fn end_of(leaves: &[Leaf<'_>]) -> usize {
    leaves.last().map_or(0, |leaf| leaf.offset.saturating_add(leaf.bytes()))
}

impl Spaces {
    pub fn new(observation: Space, action: Space) -> Self {
        Self { observation, action, interface: None, observation_bounds: None }
    }

    pub fn check(&self) -> Result<(), String> {
        self.observation.check().and_then(|()| self.action.check())
    }
}

impl fmt::Display for Space {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Box { dtype, shape, .. } => write!(f, "Box({shape:?}, {})", dtype.name()),
            Self::Discrete(size) => write!(f, "Discrete({size})"),
            Self::MultiDiscrete(sizes) => write!(f, "MultiDiscrete({sizes:?})"),
            Self::MultiBinary(count) => write!(f, "MultiBinary({count})"),
            Self::Tuple(spaces) => {
                write!(f, "Tuple({})", spaces.iter().map(Self::to_string).collect::<Vec<_>>().join(", "))
            }
            Self::Dict(entries) => {
                let entries: Vec<_> = entries.iter().map(|(key, space)| format!("{key:?}: {space}")).collect();
                write!(f, "Dict({})", entries.join(", "))
            }
        }
    }
}

impl fmt::Display for Spaces {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "observations {} and actions {}", self.observation, self.action)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bytes(shape: &[usize]) -> Space {
        Space::Box { dtype: Dtype::U8, shape: shape.to_vec(), low: vec![0.], high: vec![255.] }
    }

    #[test]
    fn nested_leaves_are_packed_depth_first() {
        let parts = Space::Tuple(vec![Space::Discrete(3), Space::MultiBinary(2), Space::symmetric(&[1., 1.])]);
        let space = Space::Dict(vec![("image".into(), bytes(&[3, 5])), ("parts".into(), parts)]);
        let layout: Vec<_> = space.leaves().into_iter().map(|leaf| format!("{}@{}", leaf.path, leaf.offset)).collect();
        assert_eq!(layout, ["image@0", "parts.0@15", "parts.1@23", "parts.2@25"]);
        assert_eq!((space.bytes(), space.check()), (33, Ok(())));
    }

    #[test]
    fn rejects_empty_and_huge_spaces() {
        for space in [Space::Tuple(vec![]), bytes(&[0]), bytes(&[usize::MAX, 2])] {
            assert!(space.check().unwrap_err().contains("the limits are"), "{space}");
        }
        assert!(Space::Discrete(0).check().unwrap_err().contains("is empty"));
    }

    #[test]
    fn dtype_names_round_trip() {
        for (dtype, ..) in Dtype::ALL {
            assert_eq!(Dtype::named(dtype.name()), Some(dtype));
        }
    }
}
