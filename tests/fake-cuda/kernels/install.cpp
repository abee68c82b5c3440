// Replaces libtorch's CUDA kernels when this library is loaded, and watches its allocator. The rest of libtorch's CUDA
// code runs unchanged: the allocators, streams, events, copies between host and device, autograd and ProcessGroupNCCL.

#include "kernels.h"

#include <ATen/Context.h>
#include <ATen/ops/copy_native.h>
#include <c10/cuda/CUDACachingAllocator.h>

#include <set>

#include "../device/memory.h"
#include "../device/races.h"
#include "../device/report.h"

namespace fake {
namespace {

// These operators launch no kernel, so they are not replaced.
const std::set<std::string> kNotReplaced = {
    "aten::_efficientzerotensor", "aten::_local_scalar_dense", "aten::empty",   "aten::empty_strided",
    "aten::is_set_to",            "aten::record_stream",       "aten::resize_", "aten::set_",
};

// These operators have no CUDA kernel, but select cuDNN or launch a kernel without going through the dispatcher.
const std::set<std::string> kComposite = {"aten::_convolution", "aten::convolution", "aten::convolution_backward"};

bool returns_a_view(const c10::FunctionSchema& schema) {
  const auto* alias = schema.returns().empty() ? nullptr : schema.returns()[0].alias_info();
  return alias && !alias->isWrite();
}

bool launches_kernels(const c10::OperatorHandle& op) {
  if (!op.hasSchema()) return false;
  const auto& name = op.schema().name();
  if (kComposite.count(name)) return true;
  return op.hasKernelForDispatchKey(c10::DispatchKey::CUDA) && !kNotReplaced.count(name) &&
         !returns_a_view(op.schema());
}

void copy(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const auto arguments = torch::jit::last(*stack, 3);
  at::Tensor target = arguments[0].toTensor();
  if (target.device() == arguments[1].toTensor().device()) return run_on_cpu(op, stack);
  at::native::copy_(target, arguments[1].toTensor(), arguments[2].toBool());
  // The target stays on the stack as the result.
  torch::jit::drop(*stack, 2);
}

// The dispatcher warns when a kernel is replaced.
struct IgnoreWarnings : c10::WarningHandler {
  void process(const c10::Warning&) override {}
};

TORCH_LIBRARY_IMPL(aten, CUDA, library) {
  IgnoreWarnings ignore;
  const c10::WarningUtils::WarningHandlerGuard warning_guard(&ignore);
  auto& dispatcher = c10::Dispatcher::singleton();
  for (const auto& name : dispatcher.getAllOpNames()) {
    if (name.getNamespace() != "aten" || !launches_kernels(*dispatcher.findOp(name))) continue;
    library.impl(c10::toString(name).c_str(), torch::CppFunction::makeFromBoxedFunction<&run_on_cpu>());
  }
  library.impl("copy_", torch::CppFunction::makeFromBoxedFunction<&copy>());

  // Each of these attention backends would select an operator that has no CPU kernel.
  auto& context = at::globalContext();
  context.setSDPUseCuDNN(false);
  context.setSDPUseFlash(false);
  context.setSDPUseMemEfficient(false);
}

void on_allocator_event(const c10::CachingDeviceAllocator::TraceEntry& entry) {
  auto* address = reinterpret_cast<void*>(entry.addr_);
  if (entry.action_ == entry.ALLOC) poison(address, entry.size_);
  // A graph's pool gives its memory only to later captures, whose launches follow those of the earlier graphs.
  if (entry.action_ == entry.FREE_COMPLETED && entry.mempool_ == c10::MempoolId_t{0, 0}) {
    check_free(stream_of(static_cast<CUstream_st*>(entry.stream_), entry.device_), address, entry.size_);
  }
  // This does not abort: libtorch goes on to throw its error, which a trial update catches on purpose.
  if (entry.action_ == entry.OOM) {
    report_error("budget exceeded", text("no room for ", entry.size_, " bytes on cuda:", int(entry.device_)));
  }
}

}  // namespace
}  // namespace fake

extern "C" void fake_watch_allocator() {
  c10::cuda::CUDACachingAllocator::attachAllocatorTraceTracker(fake::on_allocator_event);
}
