// The machine's four GPUs, as one process sees them, and the faults that a test can inject.
// A `device` is an index among the GPUs that CUDA_VISIBLE_DEVICES lists.
#pragma once

#include <cstddef>
#include <string>

namespace fake {

constexpr int kMachineGpus = 4;

struct Gpu {
  // The GPU's index among all of the machine's GPUs.
  int number;
  std::string name;
  // Each GPU has a different size, so that a mix-up of indices shows.
  size_t memory_bytes;
  // The compute capability.
  int major, minor;
};

int device_count();
const Gpu& gpu(int device);

// Returns the driver's version as cuDriverGetVersion encodes it.
int driver_version();

// The current device is kept for each thread.
int current_device();
void set_current_device(int device);

// A context takes memory on a real GPU, so the trace shows each one that is created.
void create_context(int device);
bool has_context(int device);

// Returns whether the file `gpuNUMBER-FAULT` was in the folder FAKE_CUDA_FAULTS. The file is removed, so that the fault
// happens once, and the test can see that it has happened.
bool take_fault(int device, const char* fault);

// A broken GPU fails every call for the rest of the process's life, as after an uncorrectable memory error.
void break_gpu(int device);
bool is_broken(int device);

}  // namespace fake
