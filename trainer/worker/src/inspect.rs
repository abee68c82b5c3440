//! Describes this machine's GPUs, libraries, shared memory and cores, for `rljob doctor` and for a local run's
//! check of the GPUs.

use std::thread;

use rljob_config::machine::Machine;

/// The NCCL version and CUDA support are filled in only with `load_cuda`, which loads libtorch's CUDA libraries.
pub fn machine(load_cuda: bool) -> Machine {
    let libtorch_path = rljob_torch::loaded_file("libtorch_cpu.so").unwrap_or_default();
    Machine {
        gpus: rljob_torch::gpus(),
        libtorch: format!("{}, from {}", rljob_torch::TORCH_RELEASE, libtorch_path.display()),
        nccl: load_cuda.then(|| rljob_torch::nccl_version().map_err(|error| error.to_string())),
        cuda_support: load_cuda.then(|| rljob_torch::cuda_support().ok()).flatten(),
        shared_memory_bytes: rustix::fs::statvfs("/dev/shm").ok().map(|space| space.f_bavail * space.f_frsize),
        cores: thread::available_parallelism().map_or(1, usize::from),
    }
}
