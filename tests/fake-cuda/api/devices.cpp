// CUDA's runtime: devices and errors.

#include <dlfcn.h>

#include <cstdio>
#include <mutex>
#include <utility>

#include "../device/report.h"
#include "../device/streams.h"
#include "status.h"

using namespace fake;

namespace {

thread_local cudaError_t last_error = cudaSuccess;

// Called when libtorch counts the devices. By then it has registered its CUDA kernels, but has not used a device.
void replace_kernels() {
  if (!dlopen("libfake_kernels.so", RTLD_NOW)) fail("missing kernels", dlerror());
}

bool exists(int device) { return device >= 0 && device < device_count(); }

}  // namespace

cudaError_t fake::set_last_error(cudaError_t error) { return last_error = error; }

cudaError_t fake::status_of(int device) {
  if (!exists(device)) return set_last_error(cudaErrorNoDevice);
  create_context(device);
  return is_broken(device) ? set_last_error(cudaErrorECCUncorrectable) : cudaSuccess;
}

extern "C" {

cudaError_t cudaGetLastError() { return std::exchange(last_error, cudaSuccess); }
cudaError_t cudaPeekAtLastError() { return last_error; }

cudaError_t cudaDriverGetVersion(int* version) {
  *version = driver_version();
  return cudaSuccess;
}

cudaError_t cudaRuntimeGetVersion(int* version) {
  *version = CUDART_VERSION;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  if (driver_version() / 1000 < CUDART_VERSION / 1000) return set_last_error(cudaErrorInsufficientDriver);
  *count = device_count();
  if (*count == 0) return set_last_error(cudaErrorNoDevice);
  static std::once_flag replaced;
  std::call_once(replaced, replace_kernels);
  return cudaSuccess;
}

cudaError_t cudaGetDevice(int* device) {
  *device = current_device();
  return device_count() ? cudaSuccess : set_last_error(cudaErrorNoDevice);
}

cudaError_t cudaSetDevice(int device) {
  if (!exists(device)) return set_last_error(cudaErrorInvalidDevice);
  set_current_device(device);
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  if (!exists(device)) return set_last_error(cudaErrorInvalidDevice);
  *properties = {};
  snprintf(properties->name, sizeof properties->name, "%s", gpu(device).name.c_str());
  properties->totalGlobalMem = gpu(device).memory_bytes;
  properties->major = gpu(device).major;
  properties->minor = gpu(device).minor;
  return cudaSuccess;
}

// Without peer access, libtorch copies between devices with cudaMemcpyAsync and never with a kernel.
cudaError_t cudaDeviceCanAccessPeer(int* can, int, int) {
  *can = false;
  return cudaSuccess;
}

cudaError_t cudaDeviceSynchronize() {
  if (const auto error = status_of(current_device())) return error;
  wait_for_device(current_device());
  return cudaSuccess;
}

// libtorch looks up driver functions that are needed only by options that the trainer does not use.
cudaError_t cudaGetDriverEntryPointByVersion(const char*, void** function, unsigned, unsigned long long,
                                             cudaDriverEntryPointQueryResult* found) {
  *function = reinterpret_cast<void*>(+[] { fail("not implemented", "a function of the driver"); });
  *found = cudaDriverEntryPointSuccess;
  return cudaSuccess;
}

// libtorch creates a handle before it runs a cuDNN operator that the stand-in has not replaced.
int cudnnCreate(void**) { fail("not implemented", "cuDNN, as for the recurrent layers of torch.nn"); }

// nvcc's code for `kernel<<<...>>>()` starts with this call.
unsigned __cudaPushCallConfiguration(dim3, dim3, size_t, CUstream_st*) {
  fail("not implemented", "libtorch launched a kernel outside its dispatcher; add the operator to kernels/install.cpp");
}
}
