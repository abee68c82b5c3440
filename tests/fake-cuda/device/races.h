// Finds accesses to device memory from two streams with no order between them.
#pragma once

#include <string>

#include "streams.h"

namespace fake {

enum class Access { kRead, kWrite };

// Fails if `operation` conflicts with an earlier access that may not have finished. `name` describes the operation.
void check_access(const Operation& operation, const std::string& name, const void* address, size_t bytes,
                  Access access);

// Fails if another stream may still need this memory, which an allocator is about to pass to the next user of `stream`.
void check_free(Stream& stream, const void* address, size_t bytes);

}  // namespace fake
