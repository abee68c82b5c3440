//! What this process finds around it, for `rljob doctor` and for a local run's check of the GPUs.

use std::{fs, thread};

use rljob_crds::machine::Machine;

pub fn machine(libraries: bool) -> Machine {
    let maps = fs::read_to_string("/proc/self/maps").unwrap_or_default();
    let line = maps.lines().find(|line| line.ends_with("/libtorch_cpu.so"));
    let file = line.and_then(|line| Some(&line[line.find('/')?..])).unwrap_or("an unknown file");
    Machine {
        gpus: rljob_torch::gpus(),
        libtorch: format!("{}, from {file}", rljob_torch::TORCH_RELEASE),
        nccl: libraries.then(|| rljob_torch::nccl_version().map_err(|error| error.to_string())),
        shared_memory_bytes: rustix::fs::statvfs("/dev/shm").ok().map(|space| space.f_bavail * space.f_frsize),
        cores: thread::available_parallelism().map_or(1, usize::from),
    }
}
