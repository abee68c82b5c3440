// The stand-in's reports to a test: misuse of a GPU, and counts of the work done on GPUs. Both go to standard error.
#pragma once

#include <atomic>
#include <cstdint>
#include <sstream>
#include <string>

namespace fake {

// Concatenates the arguments as a stream prints them.
template <typename... Parts>
std::string text(const Parts&... parts) {
  std::ostringstream joined;
  (joined << ... << parts);
  return joined.str();
}

// Prints `fake-cuda: error: KIND: DETAIL`.
void report_error(const char* kind, const std::string& detail);

// Reports an error and aborts the process, so that no caller can catch it and go on.
[[noreturn]] void fail(const char* kind, const std::string& detail);

// Totals for the process.
struct Counts {
  std::atomic<uint64_t> operations, synchronizations, bytes_uploaded, bytes_downloaded, bytes_between_devices;
};
extern Counts counts;

// Prints `fake-cuda: EVENT` with the device, the calling thread's name and the totals, if FAKE_CUDA_TRACE is set.
void trace(const char* event, int device);

}  // namespace fake
