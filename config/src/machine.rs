//! The description of a machine that `rljob-trainer inspect` prints and `rljob` reads.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Machine {
    pub gpus: Gpus,
    /// The libtorch release that the trainer was built for, and the library file that it has loaded.
    pub libtorch: String,
    /// NCCL's version, or the reason that libtorch's CUDA library does not load. `None` unless CUDA was requested.
    pub nccl: Option<Result<String, String>>,
    /// `None` unless libtorch's CUDA library was requested and loads.
    pub cuda_support: Option<CudaSupport>,
    /// The free space in `/dev/shm`.
    pub shared_memory_bytes: Option<u64>,
    /// The number of cores within the process's CPU quota and affinity.
    pub cores: usize,
}

/// The GPUs that one process sees.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Gpus {
    /// The newest CUDA version that the driver supports, or the reason that no driver is available.
    pub driver: Result<Version, String>,
    /// The value of `CUDA_VISIBLE_DEVICES`.
    pub visible: Option<String>,
    pub devices: Vec<Gpu>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Gpu {
    pub name: String,
    pub uuid: String,
    pub memory_bytes: u64,
    pub capability: Version,
}

/// A version of CUDA, or a compute capability.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Version {
    pub major: u32,
    pub minor: u32,
}

impl Version {
    /// Decodes CUDA's integer form of a version, in which 13010 is 13.1.
    pub fn from_cuda(number: u32) -> Self {
        Self { major: number / 1000, minor: number % 1000 / 10 }
    }
}

/// The drivers and GPUs that a build of libtorch can run on.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CudaSupport {
    /// The CUDA version that libtorch was built with. The driver must support the same major version or a higher one.
    pub cuda: Version,
    /// The compute capabilities that libtorch has machine code for. Each runs on GPUs with the same major version and
    /// an equal or higher minor version.
    pub compiled: Vec<Version>,
    /// The compute capabilities that libtorch has PTX for, which the driver compiles for any later GPU.
    pub portable: Vec<Version>,
}

impl CudaSupport {
    /// Parses the nvcc flags in `description`, such as `-gencode;arch=compute_75,code=sm_75`.
    pub fn new(cuda: Version, description: &str) -> Self {
        let targets = |prefix| {
            let numbers =
                description.split(prefix).skip(1).filter_map(|rest| rest.split(|c| !char::is_ascii_digit(&c)).next());
            let numbers = numbers.filter_map(|digits| digits.parse::<u32>().ok());
            numbers.map(|number| Version { major: number / 10, minor: number % 10 }).collect()
        };
        Self { cuda, compiled: targets("code=sm_"), portable: targets("code=compute_") }
    }

    /// Checks that libtorch can compute on `cuda:{index}`, which must exist. An error states the cause and the fix.
    pub fn check(&self, gpus: &Gpus, index: u32) -> Result<(), String> {
        let driver = gpus.driver.clone()?;
        let Gpu { name, capability, .. } = &gpus.devices[index as usize];
        if driver.major < self.cuda.major {
            return Err(format!(
                "the NVIDIA driver supports CUDA {driver}, and this libtorch needs CUDA {}; upgrade the driver",
                self.cuda.major
            ));
        }
        let compiled = self.compiled.iter().any(|target| target.major == capability.major && target <= capability);
        // libtorch lists no kernels if it cannot open a GPU. The first use of the GPU then reports the cause.
        let unknown = self.compiled.is_empty() && self.portable.is_empty();
        if unknown || compiled || self.portable.iter().any(|target| target <= capability) {
            return Ok(());
        }
        let supported: Vec<_> = self.compiled.iter().map(Version::to_string).collect();
        Err(format!(
            "cuda:{index} ({name}) has compute capability {capability}, and this libtorch has kernels only for {}; use \
             another GPU, or a build of PyTorch for this one",
            supported.join(", ")
        ))
    }
}

impl Gpus {
    /// Checks that at least `count` GPUs are visible. An error lists the GPUs that were found.
    pub fn require(&self, count: u32) -> Result<(), String> {
        let wanted = if count == 1 { "1 GPU is".into() } else { format!("{count} GPUs are") };
        if self.devices.len() >= count as usize { Ok(()) } else { Err(format!("{wanted} needed, but {self}")) }
    }
}

impl fmt::Display for Gpus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let devices = self.devices.iter().enumerate().map(|(index, gpu)| format!("cuda:{index} ({gpu})"));
        match (&self.driver, devices.collect::<Vec<_>>().join(", ")) {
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

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.major, self.minor)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn machine_code_serves_its_own_generation_and_ptx_every_later_one() {
        let supports = |flags: &str, (major, minor)| {
            let gpu =
                Gpu { name: "GPU".into(), uuid: "GPU-1".into(), memory_bytes: 1, capability: Version { major, minor } };
            let gpus = Gpus { driver: Ok(Version::from_cuda(13_000)), visible: None, devices: vec![gpu] };
            CudaSupport::new(Version::from_cuda(13_020), flags).check(&gpus, 0).is_ok()
        };
        let flags =
            "-gencode;arch=compute_75,code=sm_75;-gencode;arch=compute_86,code=sm_86;arch=compute_100,code=sm_100a";
        let capabilities = [(7, 0), (7, 5), (8, 0), (8, 9), (9, 0), (10, 0), (12, 0)];
        assert_eq!(
            capabilities.map(|capability| supports(flags, capability)),
            [false, true, false, true, false, true, false]
        );
        let with_ptx = "-gencode;arch=compute_89,code=compute_89\n";
        assert_eq!(
            capabilities.map(|capability| supports(with_ptx, capability)),
            [false, false, false, true, true, true, true]
        );
    }
}
