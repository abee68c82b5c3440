// The status codes that calls to CUDA's runtime return.
#pragma once

#include <cuda_runtime_api.h>

#include "../device/gpus.h"

namespace fake {

// Stores `error` for cudaGetLastError, and returns it.
cudaError_t set_last_error(cudaError_t error);

// Returns the status of a call that uses `device`, and creates the device's context if it has none.
cudaError_t status_of(int device);

}  // namespace fake
