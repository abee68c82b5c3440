//! The file that `rljob.save_encoder` writes: a TorchScript archive, its CRC-32, the format's version and a magic string.

use std::{collections::BTreeMap, fs, sync::Arc};

use rljob_core::space::{ACTION_MASK, Leaf, Space};
use tch::{CModule, Device, IValue, TchError, Tensor};

use crate::error::without_backtrace;

const MAGIC: &[u8] = b"rljob-encoder";
const FORMAT: u32 = 1;

#[derive(Debug)]
pub struct EncoderFile {
    /// Its methods `learn` and `infer` take the trained parameters, the frozen ones, the buffers and the leaves,
    /// and return the features and the buffers.
    pub code: Arc<CModule>,
    pub checksum: u32,
    pub features: usize,
    /// The name and the initial values of each trained parameter.
    pub trained: Vec<(String, Tensor)>,
    pub frozen: Vec<Tensor>,
    pub buffers: Vec<Tensor>,
    /// The path and the space of each leaf, in the order that the code takes them.
    leaves: Vec<(String, String)>,
}

impl EncoderFile {
    /// Reads and checks a file. An error completes the sentence "The file ...".
    pub fn read(path: &str, device: Device) -> Result<Self, String> {
        let bytes = fs::read(path).map_err(|error| format!("cannot be read: {error}"))?;
        let parts = bytes.strip_suffix(MAGIC).and_then(<[u8]>::split_last_chunk).and_then(|(rest, format)| {
            let (archive, checksum) = rest.split_last_chunk()?;
            Some((archive, u32::from_le_bytes(*checksum), u32::from_le_bytes(*format)))
        });
        let (mut archive, checksum, format) = parts.ok_or("is cut short, or was not written by rljob.save_encoder")?;
        if format != FORMAT {
            return Err(format!(
                "has format {format}, but this trainer reads format {FORMAT}; save it with the trainer's version of \
                 the rljob package"
            ));
        }
        // libtorch does not check an archive's own checksums.
        if crc32fast::hash(archive) != checksum {
            return Err("is damaged: its checksum is wrong; copy or save it again".into());
        }
        let file = CModule::load_data_on_device(&mut archive, device).and_then(|code| Self::unpack(code, checksum));
        file.map_err(|error| {
            format!(
                "does not load; save it with the trainer's version of torch, and only torch's own operators: {}",
                without_backtrace(&error).trim()
            )
        })
    }

    fn unpack(code: CModule, checksum: u32) -> Result<Self, TchError> {
        let unknown = || TchError::FileFormat("its contents are not an encoder's".into());
        let IValue::Tuple(parts) = code.method_is::<IValue>("unpack", &[])? else { return Err(unknown()) };
        let [paths, spaces, names, tensors, sizes] = parts.try_into().map_err(|_| unknown())?;
        let strings =
            |list| Vec::<IValue>::try_from(list)?.into_iter().map(String::try_from).collect::<Result<Vec<_>, _>>();
        let sizes: [i64; 3] = Vec::try_from(sizes)?.try_into().map_err(|_| unknown())?;
        let [features, trained, frozen] = sizes.map(|size| size as usize);
        let mut tensors = Vec::<Tensor>::try_from(tensors)?.into_iter();
        Ok(Self {
            code: Arc::new(code),
            checksum,
            features,
            trained: strings(names)?.into_iter().take(trained).zip(&mut tensors).collect(),
            frozen: tensors.by_ref().take(frozen).collect(),
            buffers: tensors.collect(),
            leaves: strings(paths)?.into_iter().zip(strings(spaces)?).collect(),
        })
    }

    /// Returns, for each leaf that the code takes, its index among the leaves of `space`, whose keys may be in another order.
    ///
    /// The bridge moves a mask from `info` into the observation, beside an `observation` key if need be. So the file
    /// may also have been saved for the space as the environment itself gives it.
    pub fn order(&self, space: &Space) -> Result<Vec<usize>, String> {
        let named = |(index, leaf): (usize, Leaf<'_>)| ((leaf.path, leaf.space.to_string()), index);
        let whole: BTreeMap<_, _> = space.leaves().into_iter().enumerate().map(named).collect();
        let mut unmasked = whole.clone();
        unmasked.retain(|(path, _), _| path != ACTION_MASK);
        let inner = |((path, space), &index): (&(String, String), _)| {
            Some(((path.strip_prefix("observation")?.trim_start_matches('.').to_owned(), space.clone()), index))
        };
        let unwrapped = unmasked.iter().map(inner).collect::<Option<_>>().filter(|_| unmasked.len() < whole.len());
        for known in [Some(whole), Some(unmasked), unwrapped].into_iter().flatten() {
            let order: Vec<_> = self.leaves.iter().filter_map(|leaf| known.get(leaf).copied()).collect();
            if order.len() == self.leaves.len() && order.len() == known.len() {
                return Ok(order);
            }
        }
        let describe =
            |(path, space): &(String, String)| if path.is_empty() { space.clone() } else { format!("{path}: {space}") };
        Err(format!(
            "was saved for observations {}; save it again with the environment's observation space, after all wrappers",
            self.leaves.iter().map(describe).collect::<Vec<_>>().join(", ")
        ))
    }
}
