// Prints the stand-in's error and trace lines.

#include "report.h"

#include <pthread.h>

#include <cstdio>
#include <cstdlib>

namespace fake {

Counts counts;

namespace {

std::string thread_name() {
  char name[16];
  pthread_getname_np(pthread_self(), name, sizeof name);
  return name;
}

// Writes each line with one call, so that the lines of several threads and processes do not interleave.
void print(const std::string& line) { fputs(text("fake-cuda: ", line, "\n").c_str(), stderr); }

}  // namespace

void report_error(const char* kind, const std::string& detail) {
  print(text("error: ", kind, ": ", detail, " (on the thread ", thread_name(), ")"));
}

void fail(const char* kind, const std::string& detail) {
  report_error(kind, detail);
  abort();
}

void trace(const char* event, int device) {
  static const bool enabled = getenv("FAKE_CUDA_TRACE");
  if (!enabled) return;
  print(text(event, " device=cuda:", device, " thread=", thread_name(), " operations=", counts.operations,
             " synchronisations=", counts.synchronizations, " uploaded=", counts.bytes_uploaded,
             " downloaded=", counts.bytes_downloaded, " between_devices=", counts.bytes_between_devices));
}

}  // namespace fake
