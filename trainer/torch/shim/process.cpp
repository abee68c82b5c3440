// How libtorch's warnings, output and fatal errors leave the process.

#include <cstdio>
#include <exception>
#include <mutex>
#include <set>

#include "guarded.h"

namespace {

// Prints only the first warning from each source line of libtorch.
struct WarnOnce final : c10::WarningHandler {
  void process(const c10::Warning& warning) override {
    const std::lock_guard lock(mutex);
    const auto& source = warning.source_location();
    if (seen.emplace(source.file, source.line).second) c10::WarningHandler::process(warning);
  }

  std::mutex mutex;
  std::set<std::pair<std::string, uint32_t>> seen;
};

void (*report_fatal)(char* message);

[[noreturn]] void terminate() {
  report_fatal(guarded([] {
    if (const auto exception = std::current_exception()) std::rethrow_exception(exception);
  }));
  abort();
}

}  // namespace

extern "C" {

void rljob_warn_once() {
  static auto* handler = new WarnOnce;
  c10::WarningUtils::set_warning_handler(handler);
}

void rljob_line_buffer_stdout() { setlinebuf(stdout); }

// Has std::terminate call `report` with the uncaught exception's message, which `report` must free(), or with null.
void rljob_on_terminate(void (*report)(char* message)) {
  report_fatal = report;
  std::set_terminate(terminate);
}
}
