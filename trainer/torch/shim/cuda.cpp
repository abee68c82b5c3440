// NCCL, copies between GPUs and memory limits, which need libtorch_cuda. It is loaded only by workers that use a GPU.

#include <ATen/Context.h>
#include <ATen/cuda/CUDAEvent.h>
#include <ATen/cuda/PeerToPeerAccess.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAFunctions.h>
#include <c10/cuda/CUDAStream.h>
#include <torch/library.h>

#include <torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>

#include "backend.h"
#include "guarded.h"

namespace {

namespace allocator = c10::cuda::CUDACachingAllocator;

// Sets the thread's device. A device guard would, when destroyed, create a context on the GPU that was current before.
c10::DeviceIndex use_device(int index) {
  at::globalContext().lazyInitDevice(at::kCUDA);
  c10::cuda::set_device(static_cast<c10::DeviceIndex>(index));
  return static_cast<c10::DeviceIndex>(index);
}

// c10d's only public way to wait for a communicator holds the lock that an abort needs, so that wait cannot be
// abandoned. GroupAccess and HandleAccess expose the communicator itself, so that NCCL can be asked whether it is
// ready.
struct GroupAccess : c10d::ProcessGroupNCCL {
  static constexpr auto communicators = &GroupAccess::devNCCLCommMap_;
};

ncclComm_t handle_of(const c10d::NCCLComm& communicator);

template <ncclComm_t c10d::NCCLComm::*handle>
struct HandleAccess {
  friend ncclComm_t handle_of(const c10d::NCCLComm& communicator) { return communicator.*handle; }
};
template struct HandleAccess<&c10d::NCCLComm::ncclComm_>;

}  // namespace

// Disables cuDNN for torch.nn's recurrent layers, which consult this operator; convolutions and BatchNorm do not. Those
// in a user's encoder then run libtorch's fused cells. cuDNN's cells would gather their weights and warn on every call,
// compute in fp16 under bf16, and refuse a backward pass in evaluation mode.
TORCH_LIBRARY_IMPL(aten, AutogradCUDA, library) {
  library.impl("cudnn_is_acceptable", [](const at::Tensor&) { return false; });
}

extern "C" BackendFactory rljob_nccl_backend;

// Returns once the ranks have begun to connect. `rljob_nccl_connected` tells when they have finished.
void rljob_nccl_backend(const c10::intrusive_ptr<c10d::Store>& store, const Member& member,
                        c10::intrusive_ptr<c10d::Backend>& backend) {
  auto options = c10d::ProcessGroupNCCL::Options::create();
  options->timeout = std::chrono::milliseconds(member.timeout_ms);
  // A blocking communicator cannot be aborted while it waits for a peer to connect.
  options->config.blocking = 0;
  backend = c10::make_intrusive<c10d::ProcessGroupNCCL>(store, member.rank, member.size, options);
  const at::Device device(at::kCUDA, use_device(member.device));
  backend->setBoundDeviceId(device);
  backend->eagerConnectSingleDevice(device);
}

extern "C" {

char* rljob_nccl_connected(const Handle* handle, bool* connected) {
  return guarded([&] {
    const auto& group = static_cast<const c10d::ProcessGroupNCCL&>(*handle->backend);
    const auto& communicators = group.*GroupAccess::communicators;
    TORCH_CHECK(communicators.size() == 1, "c10d has ", communicators.size(), " communicators for one GPU");
    ncclResult_t status;
    const auto query_result = ncclCommGetAsyncError(handle_of(*communicators.begin()->second), &status);
    if (query_result != ncclSuccess) status = query_result;
    TORCH_CHECK(status == ncclSuccess || status == ncclInProgress,
                "NCCL could not connect: ", ncclGetErrorString(status), ". ", ncclGetLastError(nullptr));
    *connected = status == ncclSuccess;
  });
}

// Returns the version of CUDA that libtorch was built with.
int64_t rljob_cuda_version() { return at::detail::getCUDAHooks().versionCUDART(); }

// Describes libtorch's CUDA build in a string that the caller must free(). Fails unless the driver has a usable GPU.
char* rljob_cuda_build(char** description) {
  return guarded([&] { *description = strdup(at::detail::getCUDAHooks().showConfig().c_str()); });
}

// Replaces libtorch's copy, which creates events, and so a context of some hundreds of MiB, on every visible GPU.
char* rljob_copy_between_gpus(const at::Tensor* target, const at::Tensor* source) {
  return guarded([&] {
    TORCH_CHECK(target->is_contiguous() && source->is_contiguous() && target->dtype() == source->dtype() &&
                    target->numel() == source->numel(),
                "a copy between GPUs needs contiguous tensors of one type and size");
    const auto from = source->device().index();
    const auto to = use_device(target->device().index());
    const auto stream = c10::cuda::getCurrentCUDAStream(to);
    at::cuda::CUDAEvent written;
    written.record(c10::cuda::getCurrentCUDAStream(from));
    written.block(stream);
    C10_CUDA_CHECK(allocator::memcpyAsync(target->data_ptr(), to, source->data_ptr(), from, source->nbytes(), stream,
                                          at::cuda::get_p2p_access(to, from)));
  });
}

// Checks a GPU without waiting for it. After a GPU fault, every call that uses the GPU fails, including this query.
char* rljob_check_gpu(int index) {
  return guarded([&] {
    use_device(index);
    c10::cuda::getDefaultCUDAStream().query();
  });
}

char* rljob_limit_memory(int index, double fraction) {
  return guarded([&] { allocator::setMemoryFraction(fraction, use_device(index)); });
}

char* rljob_reserved_memory(int index, int64_t* bytes) {
  return guarded([&] {
    const auto all = static_cast<size_t>(c10::CachingAllocator::StatType::AGGREGATE);
    *bytes = allocator::getDeviceStats(static_cast<c10::DeviceIndex>(index)).reserved_bytes[all].current;
  });
}

// Stores the peak of reserved memory since the last call in `bytes`, and releases unused memory to the driver.
char* rljob_take_peak_memory(int index, int64_t* bytes) {
  return guarded([&] {
    const auto device = use_device(index);
    const auto all = static_cast<size_t>(c10::CachingAllocator::StatType::AGGREGATE);
    *bytes = allocator::getDeviceStats(device).reserved_bytes[all].peak;
    allocator::emptyCache();
    allocator::resetPeakStats(device);
  });
}
}
