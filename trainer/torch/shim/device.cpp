// Streams, copies, DLPack, precision and fused Adam. This file uses libtorch's device-neutral interfaces, so it links without
// CUDA. An `index` argument is a GPU's index, or -1 for the CPU.

#include <unordered_map>

#include <ATen/Context.h>
#include <ATen/DLConvertor.h>
#include <ATen/autocast_mode.h>
#include <ATen/ops/_fused_adam.h>
#include <ATen/ops/empty.h>
#include <c10/core/DeviceGuard.h>
#include <c10/core/Event.h>
#include <c10/core/StreamGuard.h>

#include "guarded.h"

namespace {

// A smaller copy takes less time than the event that would let it overlap.
constexpr size_t kOverlapBytes = 1 << 20;

at::Device gpu(int index) {
  at::globalContext().lazyInitDevice(at::kCUDA);
  return {at::kCUDA, static_cast<c10::DeviceIndex>(index)};
}

c10::impl::VirtualGuardImpl cuda() { return c10::impl::VirtualGuardImpl(at::kCUDA); }

// Returns the calling thread's side stream for uploads to `device`.
c10::Stream copy_stream(at::Device device) {
  thread_local std::unordered_map<int, c10::Stream> streams;
  auto found = streams.find(device.index());
  if (found == streams.end()) found = streams.emplace(device.index(), cuda().getStreamFromGlobalPool(device)).first;
  return found->second;
}

// Copies a host tensor to a GPU without blocking. The temporary pinned tensor may be dropped at once, because the
// pinned allocator keeps a block until the copies from it have finished.
at::Tensor upload(const at::Tensor& host, at::Device device) {
  const c10::DeviceGuard on_device(device);
  const auto copy = [&] { return host.pin_memory().to(device, /*non_blocking=*/true); };
  if (host.nbytes() < kOverlapBytes) return copy();

  const auto compute = cuda().getStream(device);
  const auto side = copy_stream(device);
  at::Tensor result;
  {
    const c10::StreamGuard on_stream(side);
    result = copy();
  }
  c10::Event copied(at::kCUDA);
  copied.record(side);
  copied.block(compute);
  // The result's memory belongs to the side stream, which must not reuse it while compute kernels still read it.
  result.record_stream(compute);
  return result;
}

}  // namespace

// Mirrors `AdamSettings` in src/device.rs.
struct AdamSettings {
  double beta1, beta2, epsilon;
};

extern "C" {

char* rljob_set_thread_stream(int index, bool high_priority) {
  return guarded([&] {
    const auto device = gpu(index);
    cuda().setDevice(device);
    cuda().exchangeStream(cuda().getStreamFromGlobalPool(device, high_priority));
  });
}

char* rljob_empty_pinned(const at::Tensor* like, int64_t rows, int64_t columns, int index, at::Tensor** out) {
  return guarded([&] {
    const c10::DeviceGuard on_device(gpu(index));
    *out = new at::Tensor(at::empty({rows, columns}, like->options().pinned_memory(true)));
  });
}

char* rljob_upload(const at::Tensor* host, int index, at::Tensor** out) {
  return guarded([&] { *out = new at::Tensor(upload(*host, gpu(index))); });
}

char* rljob_record_stream(const at::Tensor* tensor) {
  return guarded([&] { tensor->record_stream(cuda().getStream(tensor->device())); });
}

char* rljob_to_dlpack(const at::Tensor* tensor, DLManagedTensor** out) {
  return guarded([&] { *out = at::toDLPack(*tensor); });
}

char* rljob_from_dlpack(DLManagedTensor* managed, at::Tensor** out) {
  return guarded([&] { *out = new at::Tensor(at::fromDLPack(managed)); });
}

char* rljob_event_record(int index, c10::Event** out) {
  return guarded([&] {
    auto event = std::make_unique<c10::Event>(at::kCUDA);
    event->record(cuda().getStream(gpu(index)));
    *out = event.release();
  });
}

// Without the guard, an event's methods would end by setting the thread's device, which creates a context on GPU 0.
char* rljob_event_block(const c10::Event* event) {
  return guarded([&] {
    const c10::DeviceGuard on_device(event->device());
    event->block(cuda().getStream(event->device()));
  });
}

char* rljob_event_free(c10::Event* event) {
  return guarded([&] {
    const c10::DeviceGuard on_device(event->device());
    delete event;
  });
}

char* rljob_set_numerics(bool tf32, bool deterministic) {
  return guarded([&] {
    at::globalContext().setAllowTF32CuBLAS(tf32);
    at::globalContext().setAllowTF32CuDNN(tf32);
    at::globalContext().setDeterministicCuDNN(deterministic);
  });
}

char* rljob_autocast(int index, bool enabled) {
  return guarded([&] {
    const auto type = index < 0 ? at::kCPU : at::kCUDA;
    // The cache would keep a weight's cast after the optimizer has changed the weight.
    at::autocast::set_autocast_cache_enabled(false);
    at::autocast::set_autocast_dtype(type, at::kBFloat16);
    at::autocast::set_autocast_enabled(type, enabled);
  });
}

// `tensors` are the parameters, the gradient, the first and second moments, the step count, the learning rate, and a
// flag that withholds the step. The flag may be undefined.
char* rljob_fused_adam(const at::Tensor* const* tensors, const AdamSettings* settings) {
  return guarded([&] {
    // CUDA's kernel reads a learning rate on the device as f32.
    const auto rate = tensors[5]->is_cuda() ? tensors[5]->to(at::kFloat) : *tensors[5];
    const auto withheld = tensors[6]->defined() ? std::optional(*tensors[6]) : std::nullopt;
    at::_fused_adam_({*tensors[0]}, {*tensors[1]}, {*tensors[2]}, {*tensors[3]}, {}, {*tensors[4]}, rate,
                     settings->beta1, settings->beta2, /*weight_decay=*/0, settings->epsilon, /*amsgrad=*/false,
                     /*maximize=*/false, /*grad_scale=*/std::nullopt, withheld);
  });
}
}
