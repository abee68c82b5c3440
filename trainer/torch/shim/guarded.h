// Turns C++ exceptions into error messages, since no exception may leave the shim.
#pragma once

#include <cstring>

#include <c10/util/Exception.h>

// Runs `body`. Returns null on success, or an error message that the caller must free().
template <typename Body>
char* guarded(Body body) {
  try {
    body();
    return nullptr;
  } catch (const c10::Error& error) {
    return strdup(error.what_without_backtrace());
  } catch (const std::exception& error) {
    return strdup(error.what());
  } catch (...) {
    return strdup("an unknown C++ exception");
  }
}
