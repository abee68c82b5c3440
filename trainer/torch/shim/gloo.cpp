// Gloo, with an all-reduce and a broadcast that can be aborted.
//
// Nothing interrupts Gloo's own collectives, and they miss the closing of a connection in the middle of a message. They
// then hold their threads and their tensor until they time out. Gloo's sends and receives can be aborted, so the two
// collectives here are made of those.

#include <deque>
#include <mutex>

#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <c10/util/ScopeExit.h>
#include <torch/csrc/distributed/c10d/ProcessGroupGloo.hpp>

#include "backend.h"

namespace {

using WorkPtr = c10::intrusive_ptr<c10d::Work>;

// An all-reduce passes on segments of at most this size, and sums one while the next arrives.
constexpr int64_t kSegmentBytes = 1 << 20;
constexpr int64_t kSegmentsInFlight = 2;

// Returns the memory of `tensor` as a vector that autograd does not track.
at::Tensor flat_memory(const at::Tensor& tensor) {
  TORCH_CHECK(tensor.is_non_overlapping_and_dense(), "a collective operation needs a contiguous tensor");
  return at::from_blob(tensor.data_ptr(), {tensor.numel()}, tensor.options());
}

// Both operations run on the calling thread, and return no `Work`. Once one has returned or thrown, nothing writes to
// its tensor.
//
// A subclass of `ProcessGroupGloo` would refer to a function that libtorch_cuda.so also defines, and so link that library.
class AbortableGloo final : public c10d::Backend {
 public:
  explicit AbortableGloo(c10::intrusive_ptr<Backend> gloo)
      : Backend(gloo->getRank(), gloo->getSize()), gloo_(std::move(gloo)) {}

  // A ring all-reduce. Each segment goes round once to be summed, and once more to be copied, so that all ranks get the
  // same bits.
  WorkPtr allreduce(std::vector<at::Tensor>& tensors, const c10d::AllreduceOptions&) override {
    const at::Tensor values = flat_memory(tensors.at(0));
    if (values.numel() == 0) return {};
    const int64_t per_rank = 1 + (values.nbytes() - 1) / (size_ * kSegmentBytes);
    const int64_t segments = per_rank * size_;
    const int64_t length = 1 + (values.numel() - 1) / segments;
    const auto segment = [&](int64_t step) {
      const int64_t start = (rank_ * per_rank + step) % segments * length;
      return values.slice(0, start, start + length);
    };
    // A step sends what arrived `per_rank` steps earlier, so no more steps than that can overlap.
    const int64_t in_flight = std::min(kSegmentsInFlight, per_rank);
    const int64_t summing_steps = segments - per_rank;
    const at::Tensor addends = at::empty({in_flight, length}, values.options());

    struct Step {
      at::Tensor target, addend;
      WorkPtr received, sent;
    };
    std::deque<Step> started;
    for (int64_t index = 0; index < 2 * summing_steps + in_flight; index++) {
      if (index >= in_flight) {
        const Step& step = started.front();
        wait_for(step.received);
        if (step.addend.defined()) step.target.add_(step.addend);
        wait_for(step.sent);
        started.pop_front();
      }
      if (index < 2 * summing_steps) {
        Step& step = started.emplace_back();
        step.target = segment(index + per_rank);
        if (index < summing_steps) step.addend = addends[index % in_flight].slice(0, 0, step.target.numel());
        step.received = start_receive(step.addend.defined() ? step.addend : step.target, 1);
        step.sent = start_send(segment(index), -1);
      }
    }
    return {};
  }

  // A binomial tree: each round doubles the number of ranks that have the values.
  WorkPtr broadcast(std::vector<at::Tensor>& tensors, const c10d::BroadcastOptions& options) override {
    TORCH_CHECK(options.rootRank < size_, "cannot broadcast from rank ", options.rootRank, " of ", size_);
    const at::Tensor values = flat_memory(tensors.at(0));
    const int after_root = (rank_ + size_ - options.rootRank) % size_;
    for (int holders = 1; holders < size_; holders *= 2) {
      if (after_root < holders && after_root + holders < size_) wait_for(start_send(values, holders));
      if (after_root >= holders && after_root < 2 * holders) wait_for(start_receive(values, -holders));
    }
    return {};
  }

  // Makes the running operation and all later ones throw. Any thread may call it.
  void abort() override {
    const std::lock_guard lock(mutex_);
    aborted_ = true;
    if (awaited_) awaited_->abort();
  }

 private:
  // These two take a peer's offset from this rank, and return null if there is nothing to transfer. Gloo keeps the
  // transfers of one tag in order.
  WorkPtr start_send(const at::Tensor& values, int offset) {
    std::vector<at::Tensor> tensors{values};
    return values.numel() ? gloo_->send(tensors, (rank_ + size_ + offset) % size_, /*tag=*/0) : WorkPtr();
  }
  WorkPtr start_receive(const at::Tensor& values, int offset) {
    std::vector<at::Tensor> tensors{values};
    return values.numel() ? gloo_->recv(tensors, (rank_ + size_ + offset) % size_, /*tag=*/0) : WorkPtr();
  }

  void wait_for(const WorkPtr& transfer) {
    if (!transfer) return;
    const auto forget = c10::make_scope_exit([this] { set_awaited(nullptr); });
    TORCH_CHECK(set_awaited(transfer.get()) && transfer->wait(), "the operation was interrupted");
  }

  // Returns false after an abort.
  bool set_awaited(c10d::Work* transfer) {
    const std::lock_guard lock(mutex_);
    awaited_ = transfer;
    return !aborted_;
  }

  const c10::intrusive_ptr<Backend> gloo_;
  std::mutex mutex_;
  c10d::Work* awaited_ = nullptr;
  bool aborted_ = false;
};

}  // namespace

void gloo_backend(const c10::intrusive_ptr<c10d::Store>& store, const Member& member,
                  c10::intrusive_ptr<c10d::Backend>& backend) {
  auto options = c10d::ProcessGroupGloo::Options::create(std::chrono::milliseconds(member.connect_timeout_ms));
  options->devices.push_back(c10d::ProcessGroupGloo::createDeviceForHostname(member.address));
  // Only Gloo's own collectives need worker threads.
  options->threads = 0;
  backend = c10::make_intrusive<c10d::ProcessGroupGloo>(store, member.rank, member.size, options);
  backend->setTimeout(std::chrono::milliseconds(member.timeout_ms));
  backend = c10::make_intrusive<AbortableGloo>(std::move(backend));
}
