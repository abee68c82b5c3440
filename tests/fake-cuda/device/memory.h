// Device memory and pinned memory.
//
// A device address points into inaccessible pages, so the host faults if it uses one. The bytes are stored in separate
// backing pages.
#pragma once

#include <cstddef>
#include <optional>

namespace fake {

// Returns null if the GPU has no room for the allocation.
void* allocate_on_device(int device, size_t bytes);
void free_on_device(void* address);
size_t bytes_allocated(int device);

// Returns the device that owns `address`, or nothing for a host address.
std::optional<int> owning_device(const void* address);
// Returns the backing address of a device address. A host address is returned unchanged.
void* backing(const void* address);

void* allocate_pinned(size_t bytes);
void free_pinned(void* address);
bool is_pinned(const void* address);

// Fills memory whose contents are undefined with bytes that read as NaN, or as -1.
void poison(void* address, size_t bytes);

}  // namespace fake
