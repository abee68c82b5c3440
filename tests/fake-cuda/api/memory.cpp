// CUDA's runtime: allocating and copying.

#include "../device/memory.h"

#include <dlfcn.h>

#include "../device/copies.h"
#include "../device/report.h"
#include "status.h"

using namespace fake;

namespace {

// Hooks into libtorch's allocator, once. The allocator exists by the time libtorch first allocates or queries memory.
void watch_allocator() {
  static std::atomic<bool> watching;
  if (watching.exchange(true)) return;
  reinterpret_cast<void (*)()>(dlsym(dlopen("libfake_kernels.so", RTLD_NOW), "fake_watch_allocator"))();
}

}  // namespace

extern "C" {

cudaError_t cudaMalloc(void** address, size_t bytes) {
  if (const auto error = status_of(current_device())) return error;
  watch_allocator();
  *address = allocate_on_device(current_device(), bytes);
  return *address ? cudaSuccess : set_last_error(cudaErrorMemoryAllocation);
}

cudaError_t cudaFree(void* address) {
  const int device = owning_device(address).value_or(current_device());
  if (const auto error = status_of(device); error || !address) return error;
  wait_for_device(device);
  free_on_device(address);
  return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  if (const auto error = status_of(current_device())) return error;
  watch_allocator();
  *total = gpu(current_device()).memory_bytes;
  *free = *total - bytes_allocated(current_device());
  return cudaSuccess;
}

cudaError_t cudaHostAlloc(void** address, size_t bytes, unsigned) {
  if (const auto error = status_of(current_device())) return error;
  *address = allocate_pinned(bytes);
  return cudaSuccess;
}

cudaError_t cudaFreeHost(void* address) {
  if (const auto error = cudaDeviceSynchronize()) return error;
  free_pinned(address);
  return cudaSuccess;
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* address) {
  const auto device = owning_device(address);
  *attributes = {};
  attributes->device = device.value_or(0);
  if (device) attributes->type = cudaMemoryTypeDevice;
  if (is_pinned(address)) attributes->type = cudaMemoryTypeHost;
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* target, const void* source, size_t bytes, cudaMemcpyKind, cudaStream_t handle) {
  Stream& stream = stream_of(handle, current_device());
  if (const auto error = status_of(device_of(stream))) return error;
  copy(target, source, bytes, stream);
  return cudaSuccess;
}

cudaError_t cudaMemcpyPeerAsync(void* target, int, const void* source, int, size_t bytes, cudaStream_t stream) {
  return cudaMemcpyAsync(target, source, bytes, cudaMemcpyDeviceToDevice, stream);
}
}
