//! Saves and loads everything that training changes, for healing and checkpoints.

use rljob_core::{
    arrays::{Array, Arrays, StateDict, Values},
    space::Dtype,
};
use rljob_torch::device::Fence;
use tch::{Device, Kind, Tensor};
use xxhash_rust::xxh3::Xxh3;

use crate::{
    debug_counters,
    error::{AgentError, Result},
};

pub type NamedTensors = Vec<(String, Tensor)>;

const ENCODER_CHECKSUM: &str = "encoder.checksum";

/// The types that a state dict can hold.
const DTYPES: [(Kind, Dtype); 9] = [
    (Kind::Bool, Dtype::Bool),
    (Kind::Uint8, Dtype::U8),
    (Kind::Int8, Dtype::I8),
    (Kind::Int16, Dtype::I16),
    (Kind::Int, Dtype::I32),
    (Kind::Int64, Dtype::I64),
    (Kind::Half, Dtype::F16),
    (Kind::Float, Dtype::F32),
    (Kind::Double, Dtype::F64),
];

/// A [`StateDict`] that stays on the device until it is [read](Self::read).
#[derive(Debug)]
pub struct DeviceStateDict {
    weights: NamedTensors,
    optimizer: NamedTensors,
    copied: Fence,
}

impl DeviceStateDict {
    /// The tensors must be copies, which later updates do not change.
    pub fn new(weights: NamedTensors, optimizer: NamedTensors, device: Device) -> Result<Self> {
        Ok(Self { weights, optimizer, copied: Fence::new(device)? })
    }

    /// Copies the state to the host. Any thread may call it.
    pub fn read(&self) -> Result<StateDict> {
        self.copied.wait()?;
        Ok(StateDict { weights: read_all(&self.weights)?, optimizer: read_all(&self.optimizer)? })
    }

    pub fn hash_weights(&self) -> Result<u64> {
        let mut hash = Xxh3::new();
        read_all(&self.weights)?.values().for_each(|array| hash.update(array.values.bytes()));
        Ok(hash.digest())
    }
}

fn read_all(tensors: &NamedTensors) -> Result<Arrays> {
    let mut arrays = Arrays::new();
    for (name, tensor) in tensors {
        let kind = tensor.f_kind()?;
        let Some(&(_, dtype)) = DTYPES.iter().find(|pair| pair.0 == kind) else {
            return Err(AgentError::Model(format!("{name} has the type {kind:?}, which a checkpoint cannot hold")));
        };
        debug_counters::count_read();
        let mut values = Values::zeros(dtype, tensor.numel());
        tensor.f_copy_data_u8(values.bytes_mut(), tensor.numel())?;
        arrays.insert(name.clone(), Array { shape: shape(tensor), values });
    }
    Ok(arrays)
}

fn to_tensor(name: &str, Array { shape, values }: &Array) -> Result<Tensor> {
    let Some(&(kind, _)) = DTYPES.iter().find(|pair| pair.1 == values.dtype()) else {
        return Err(AgentError::Model(format!(
            "{name} has the type {}, which cannot be loaded",
            values.dtype().name()
        )));
    };
    let shape: Vec<_> = shape.iter().map(|&side| side as i64).collect();
    Ok(Tensor::f_from_data_size(values.bytes(), &shape, kind)?)
}

fn shape(tensor: &Tensor) -> Vec<usize> {
    tensor.size().into_iter().map(|side| side as usize).collect()
}

/// Returns a copy of a tensor in memory of its own.
pub fn deep_copy(tensor: &Tensor) -> Result<Tensor> {
    Ok(tensor.f_to_dtype(tensor.f_kind()?, false, true)?)
}

/// Returns the entry that [`StateLoader::numbers`] reads back. An empty list has no entry.
pub fn numbers(name: &str, values: &[f64]) -> Option<(String, Tensor)> {
    (!values.is_empty()).then(|| (name.into(), Tensor::from_slice(values)))
}

/// Returns the entry that [`StateLoader::check_encoder`] checks, for the checksum of the user's encoder file.
pub fn encoder_checksum_entry(checksum: &[f32]) -> Option<(String, Tensor)> {
    numbers(ENCODER_CHECKSUM, &checksum.iter().copied().map(f64::from).collect::<Vec<_>>())
}

/// Loads arrays by name, and checks their shapes. Its errors speak of the checkpoint as "it".
pub struct StateLoader<'a> {
    arrays: &'a Arrays,
    loaded: Vec<&'a str>,
}

impl<'a> StateLoader<'a> {
    pub fn new(arrays: &'a Arrays) -> Self {
        Self { arrays, loaded: Vec::new() }
    }

    /// Copies an array into `target`, converting its type.
    pub fn load(&mut self, name: &str, target: &mut Tensor) -> Result<()> {
        let (name, array) =
            self.arrays.get_key_value(name).ok_or_else(|| AgentError::Model(format!("it has no array {name}")))?;
        if array.shape != shape(target) {
            return Err(AgentError::Model(format!("{name} is {:?} there, and {:?} here", array.shape, shape(target))));
        }
        self.loaded.push(name);
        Ok(target.f_copy_(&to_tensor(name, array)?)?)
    }

    /// Returns every array as a tensor on the host.
    pub fn load_all(&mut self) -> Result<NamedTensors> {
        self.loaded = self.arrays.keys().map(String::as_str).collect();
        self.arrays.iter().map(|(name, array)| Ok((name.clone(), to_tensor(name, array)?))).collect()
    }

    /// Returns a list that was saved with [`numbers`].
    pub fn numbers(&mut self, name: &str, count: usize) -> Result<Vec<f64>> {
        if count == 0 {
            return Ok(Vec::new());
        }
        let mut values = Tensor::f_zeros([count as i64], (Kind::Double, Device::Cpu))?;
        self.load(name, &mut values)?;
        Ok(Vec::try_from(values)?)
    }

    /// Fails unless the state was trained with the encoder file that has this checksum.
    pub fn check_encoder(&mut self, checksum: &[f32]) -> Result<()> {
        let saved = self.numbers(ENCODER_CHECKSUM, checksum.len())?;
        match saved.into_iter().eq(checksum.iter().copied().map(f64::from)) {
            true => Ok(()),
            false => Err(AgentError::Model("it was trained with another model.encoderFile".into())),
        }
    }

    pub fn contains(&self, name: &str) -> bool {
        self.arrays.contains_key(name)
    }

    /// Fails if an array has not been loaded.
    pub fn finish(self) -> Result<()> {
        match self.arrays.keys().find(|name| !self.loaded.contains(&name.as_str())) {
            Some(name) => Err(AgentError::Model(format!("this model has no place for its array {name}"))),
            None => Ok(()),
        }
    }
}
