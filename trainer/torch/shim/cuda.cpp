// Everything that needs libtorch_cuda. It is loaded only by workers that use a GPU.

#include <ATen/Context.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAFunctions.h>

#include <torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>

#include "backend.h"
#include "guarded.h"

extern "C" BackendFactory rljob_nccl_backend;

void rljob_nccl_backend(const c10::intrusive_ptr<c10d::Store>& store, const Member& member,
                        c10::intrusive_ptr<c10d::Backend>& backend) {
  auto options = c10d::ProcessGroupNCCL::Options::create();
  options->timeout = std::chrono::milliseconds(member.timeout_ms);
  backend = c10::make_intrusive<c10d::ProcessGroupNCCL>(store, member.rank, member.size, options);
  const at::Device device(at::kCUDA, static_cast<c10::DeviceIndex>(member.device));
  c10::cuda::set_device(device.index());
  backend->setBoundDeviceId(device);
  // Connect now, so that a network fault shows at start-up and not in the first update.
  backend->eagerConnectSingleDevice(device);
}

extern "C" char* rljob_limit_memory(int index, double fraction) {
  return guarded([&] {
    at::globalContext().lazyInitDevice(at::kCUDA);
    const auto device = static_cast<c10::DeviceIndex>(index);
    // Not a guard, whose end would create a context on whichever GPU was current before.
    c10::cuda::set_device(device);
    c10::cuda::CUDACachingAllocator::setMemoryFraction(fraction, device);
  });
}
