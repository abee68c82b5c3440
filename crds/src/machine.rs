//! What `rljob-trainer inspect` prints, for `rljob`.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Machine {
    pub gpus: Gpus,
    /// The release that the trainer was built for, and the file that it has loaded.
    pub libtorch: String,
    /// NCCL's version, or why libtorch's CUDA half does not load. Absent unless it was asked for.
    pub nccl: Option<Result<String, String>>,
    /// The free space in `/dev/shm`.
    pub shared_memory_bytes: Option<u64>,
    /// Within the CPU quota and affinity.
    pub cores: usize,
}

/// The GPUs that one process sees.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Gpus {
    /// The newest CUDA that the driver supports, or why there is no driver to ask.
    pub driver: Result<String, String>,
    /// `CUDA_VISIBLE_DEVICES`.
    pub visible: Option<String>,
    pub devices: Vec<Gpu>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Gpu {
    pub name: String,
    pub memory_bytes: u64,
}

impl Gpus {
    /// An error says what was found instead.
    pub fn require(&self, count: u32) -> Result<(), String> {
        let wanted = if count == 1 { "1 GPU is".into() } else { format!("{count} GPUs are") };
        if self.devices.len() >= count as usize { Ok(()) } else { Err(format!("{wanted} needed, but {self}")) }
    }
}

impl fmt::Display for Gpus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let each = self.devices.iter().enumerate().map(|(index, gpu)| format!("cuda:{index} ({gpu})"));
        match (&self.driver, each.collect::<Vec<_>>().join(", ")) {
            (Err(cause), _) => write!(f, "no GPU is present: {cause}"),
            (_, list) if list.is_empty() => write!(f, "no GPU is present"),
            (_, list) => write!(f, "this process sees only {list}"),
        }?;
        self.visible.as_ref().map_or(Ok(()), |list| write!(f, "; CUDA_VISIBLE_DEVICES is {list:?}"))
    }
}

impl fmt::Display for Gpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, {} MiB", self.name, self.memory_bytes >> 20)
    }
}
