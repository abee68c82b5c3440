// Copies to, from and between devices.
#pragma once

#include "streams.h"

namespace fake {

// Copies as cudaMemcpyAsync does, taking the direction from the addresses.
void copy(void* target, const void* source, size_t bytes, Stream& stream);

}  // namespace fake
