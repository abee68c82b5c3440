// c10d behind a C interface.

#include <thread>

#include "backend.h"
#include "guarded.h"

// Mirrors `RawStore` in src/backend.rs. `get` passes the value to `sink`. `set` and `get` return false on failure.
struct StoreCallbacks {
  using Sink = void(void* target, const uint8_t* data, size_t size);
  const void* context;
  bool (*set)(const void* context, const char* key, const uint8_t* data, size_t size);
  bool (*get)(const void* context, const char* key, int64_t timeout_ms, Sink* sink, void* target);
  void (*release)(const void* context);
};

// Polled during an operation, to learn whether to abandon it. Mirrors `RawCancellation` in src/backend.rs.
struct Cancellation {
  const void* context;
  bool (*is_cancelled)(const void* context);

  void check() const { TORCH_CHECK(!is_cancelled(context), "the group was dissolved"); }
};

namespace {

using Bytes = std::vector<uint8_t>;
using Keys = std::vector<std::string>;
using std::chrono::milliseconds;

// Adapts the Rust store to c10d. Forming a Gloo or NCCL group needs only set, get, wait and check.
class Store final : public c10d::Store {
 public:
  Store(StoreCallbacks callbacks, milliseconds timeout) : c10d::Store(timeout), callbacks_(callbacks) {}
  ~Store() override { callbacks_.release(callbacks_.context); }

  c10::intrusive_ptr<c10d::Store> clone() override { return c10::intrusive_ptr<Store>::reclaim_copy(this); }

  void set(const std::string& key, const Bytes& value) override {
    const bool stored = callbacks_.set(callbacks_.context, key.c_str(), value.data(), value.size());
    TORCH_CHECK(stored, "rendezvous refused ", key);
  }
  Bytes get(const std::string& key) override { return require(key, timeout_); }
  void wait(const Keys& keys) override { wait(keys, timeout_); }
  void wait(const Keys& keys, const milliseconds& timeout) override {
    for (const auto& key : keys) require(key, timeout);
  }
  bool check(const Keys& keys) override {
    return std::all_of(keys.begin(), keys.end(), [&](const auto& key) { return find(key, {}).has_value(); });
  }

  int64_t add(const std::string&, int64_t) override { TORCH_CHECK(false, "rendezvous has no counters"); }
  bool deleteKey(const std::string&) override { TORCH_CHECK(false, "rendezvous keys cannot be deleted"); }
  int64_t getNumKeys() override { TORCH_CHECK(false, "rendezvous keys cannot be counted"); }

 private:
  std::optional<Bytes> find(const std::string& key, milliseconds timeout) {
    Bytes value;
    auto sink = [](void* target, const uint8_t* data, size_t size) {
      static_cast<Bytes*>(target)->assign(data, data + size);
    };
    if (!callbacks_.get(callbacks_.context, key.c_str(), timeout.count(), sink, &value)) return std::nullopt;
    return value;
  }
  Bytes require(const std::string& key, milliseconds timeout) {
    auto value = find(key, timeout);
    TORCH_CHECK(value, "no rank published ", key, " within ", timeout.count(), " ms");
    return *value;
  }

  StoreCallbacks callbacks_;
};

// Waits for NCCL's `work`. A peer that is frozen or cut off closes no connection, so only cancellation can end the wait
// before its timeout.
void wait_for(c10d::Work& work, const Cancellation& cancellation, milliseconds timeout) {
  const auto deadline = std::chrono::steady_clock::now() + timeout;
  while (!work.isCompleted()) {
    cancellation.check();
    TORCH_CHECK(std::chrono::steady_clock::now() < deadline, "an operation took over ", timeout.count(), " ms");
    // A wait that times out would abort the communicator.
    std::this_thread::sleep_for(std::chrono::microseconds(20));
  }
  // On an error, `wait` would abort the communicator on this thread, with no deadline.
  if (const auto error = work.exception()) std::rethrow_exception(error);
  work.synchronize();
}

}  // namespace

extern "C" {

// Creates a backend. A null factory means Gloo. The store is always released, at the latest with the backend. `out`
// must be passed to `rljob_backend_abort`, even after an error.
char* rljob_backend_new(BackendFactory* factory, StoreCallbacks callbacks, const Member* member, Handle** out) {
  *out = new Handle;
  return guarded([&] {
    const auto store = c10::make_intrusive<Store>(callbacks, milliseconds(member->connect_timeout_ms));
    (factory ? factory : gloo_backend)(store, *member, (*out)->backend);
  });
}

// Broadcasts from `root`, or all-reduces if `root` is negative.
char* rljob_backend_run(Handle* handle, const at::Tensor* tensor, int root, Cancellation cancellation,
                        int64_t timeout_ms) {
  return guarded([&] {
    TORCH_CHECK(!handle->unfinished_tensor.defined(), "an earlier operation of this group failed");
    handle->unfinished_tensor = *tensor;
    if (tensor->is_cpu()) cancellation.check();
    std::vector<at::Tensor> tensors{*tensor};
    c10d::BroadcastOptions options;
    options.rootRank = root;
    handle->unfinished = root < 0 ? handle->backend->allreduce(tensors) : handle->backend->broadcast(tensors, options);
    // Gloo's operation has already finished.
    if (tensor->is_cuda()) wait_for(*handle->unfinished, cancellation, milliseconds(timeout_ms));
    TORCH_CHECK(!handle->interrupted, "the operation was interrupted");
    handle->unfinished.reset();
    handle->unfinished_tensor.reset();
  });
}

// Aborts an operation that another thread is waiting for. That thread then gets an error.
char* rljob_backend_interrupt(Handle* handle) {
  return guarded([&] {
    handle->interrupted = true;
    handle->backend->abort();
  });
}

// Aborts and frees a backend. There is no graceful shutdown, because it would wait for peers that may be gone.
char* rljob_backend_abort(Handle* handle) {
  return guarded([&] {
    if (handle->backend && !handle->interrupted) handle->backend->abort();
    // After a failed abort the operation may still run, so its tensor is never freed.
    delete handle;
  });
}
}
