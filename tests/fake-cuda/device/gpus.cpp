// The table of visible GPUs, their contexts and their injected faults.

#include "gpus.h"

#include <unistd.h>

#include <cstdlib>
#include <vector>

#include "report.h"

namespace fake {
namespace {

thread_local int current = 0;
std::atomic<bool> contexts[kMachineGpus], broken[kMachineGpus];

int env_int(const char* variable, int fallback) {
  const char* value = getenv(variable);
  return value ? atoi(value) : fallback;
}

// Parses CUDA_VISIBLE_DEVICES. As in CUDA, the list ends at its first entry that names no GPU.
std::vector<Gpu> list_visible() {
  const char* given = getenv("CUDA_VISIBLE_DEVICES");
  const int capability = env_int("FAKE_CUDA_CAPABILITY", 90);
  std::istringstream numbers(given ? given : "0,1,2,3");
  std::vector<Gpu> gpus;
  for (int number; gpus.size() < kMachineGpus && numbers >> number && number >= 0 && number < kMachineGpus;) {
    const size_t bytes = size_t(number + 1) << 33;
    gpus.push_back({number, text("Fake GPU ", char('A' + number)), bytes, capability / 10, capability % 10});
    numbers.ignore(1, ',');
  }
  return gpus;
}

const std::vector<Gpu>& visible() {
  static const auto& gpus = *new std::vector<Gpu>(list_visible());
  return gpus;
}

}  // namespace

int device_count() { return visible().size(); }
const Gpu& gpu(int device) { return visible().at(device); }
int driver_version() { return env_int("FAKE_CUDA_DRIVER", 13010); }

int current_device() { return current; }

void set_current_device(int device) {
  current = device;
  create_context(device);
}

void create_context(int device) {
  if (contexts[device].exchange(true)) return;
  trace("context", device);
  if (take_fault(device, "break-at-start")) break_gpu(device);
}

bool has_context(int device) { return contexts[device]; }

bool take_fault(int device, const char* fault) {
  static const char* folder = getenv("FAKE_CUDA_FAULTS");
  return folder && unlink(text(folder, "/gpu", gpu(device).number, "-", fault).c_str()) == 0;
}

void break_gpu(int device) { broken[device] = true; }
bool is_broken(int device) { return broken[device]; }

}  // namespace fake
