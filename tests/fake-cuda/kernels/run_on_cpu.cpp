// Runs a CUDA operator by calling its CPU kernel on the backing memory of its tensors.

#include "kernels.h"

#include <ATen/Context.h>
#include <ATen/EmptyTensor.h>
#include <ATen/ops/empty_strided.h>
#include <c10/core/CPUAllocator.h>
#include <c10/cuda/CUDAGuard.h>

#include <set>

#include "../api/status.h"
#include "../device/graphs.h"
#include "../device/memory.h"
#include "../device/races.h"
#include "../device/report.h"

namespace fake {
namespace {

using at::Tensor;
using Names = std::set<std::string>;

// These operators synchronize: the host needs a value from the device to finish them, or to size their result.
const Names kSynchronizing = {"aten::_unique2", "aten::bincount",   "aten::equal",          "aten::masked_select",
                              "aten::nonzero",  "aten::unique_dim", "aten::unique_consecutive"};
const Names kMatrixProducts = {"aten::addmm", "aten::baddbmm", "aten::bmm", "aten::mm"};
const Names kConvolutions = {"aten::_convolution", "aten::convolution", "aten::convolution_backward"};

// Applies `map` to each tensor in `value`, which may be a tensor or a list of tensors.
void map_tensors(c10::IValue& value, const std::function<Tensor(const Tensor&)>& map) {
  if (value.isTensor() && value.toTensor().defined()) {
    value = map(value.toTensor());
  } else if (value.isTensorList() || value.isOptionalTensorList()) {
    auto list = value.toList().copy();
    for (size_t index = 0; index < list.size(); index++) {
      c10::IValue element = list.get(index);
      map_tensors(element, map);
      list.set(index, element);
    }
    value = list;
  }
}

// Returns a CPU tensor that shares the backing memory of `tensor`.
Tensor host_alias(const Tensor& tensor) {
  const auto& storage = tensor.storage();
  c10::Storage alias({}, storage.nbytes(), {backing(storage.data()), at::kCPU}, c10::GetCPUAllocator(), true);
  auto host = at::detail::make_tensor<c10::TensorImpl>(std::move(alias), c10::DispatchKey::CPU, tensor.dtype());
  host.unsafeGetTensorImpl()->set_sizes_and_strides(tensor.sizes(), tensor.strides(), tensor.storage_offset());
  return host;
}

// Returns what a graph remembers of a tensor: its address but not its memory, or the value of a scalar on the host.
Tensor as_captured(const Tensor& tensor) {
  if (!tensor.is_cuda()) return tensor.clone();
  const auto& storage = tensor.storage();
  c10::Storage alias({}, storage.nbytes(), {storage.mutable_data(), tensor.device()}, nullptr, false);
  auto captured = at::detail::make_tensor<c10::TensorImpl>(std::move(alias), c10::DispatchKey::CUDA, tensor.dtype());
  captured.unsafeGetTensorImpl()->set_sizes_and_strides(tensor.sizes(), tensor.strides(), tensor.storage_offset());
  return captured;
}

// TF32 keeps 10 of the 23 bits of a mantissa.
Tensor round_to_tf32(const Tensor& values) {
  constexpr int kDropped = 1 << 13;
  return values.contiguous().view(at::kInt).add(kDropped / 2).bitwise_and(-kDropped).view(at::kFloat);
}

// One call of an operator.
class Call {
 public:
  Call(const c10::OperatorHandle& op, torch::jit::Stack& stack) : op_(op), name_(op.schema().name()), stack_(stack) {}

  void run() {
    const c10::cuda::CUDAGuard guard(find_device());
    if (take_fault(device_, "break-in-kernel")) break_gpu(device_);
    C10_CUDA_CHECK(status_of(device_));
    Stream& stream = stream_of(c10::cuda::getCurrentCUDAStream(device_), device_);
    if (kSynchronizing.count(name_)) forbid_in_capture(stream, name_);
    if ((capture_ = capture_of(stream))) return record();
    operation_ = enqueue(stream);
    compute();
    if (kSynchronizing.count(name_)) wait_on_host(position_of(stream));
  }

 private:
  void compute() {
    for_each_argument([&](c10::IValue& value, bool written) {
      map_tensors(value, [&](const Tensor& tensor) { return to_host(tensor, written); });
    });
    op_.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), &stack_);
    for (const auto& [original, alias] : written_) resize_like_alias(original, alias);
    for (size_t index = stack_.size() - op_.schema().returns().size(); index < stack_.size(); index++) {
      map_tensors(stack_[index], [&](const Tensor& result) { return to_device(result); });
    }
  }

  // Adds the call to the graph that is being captured.
  void record() {
    torch::jit::Stack arguments = torch::jit::last(stack_, op_.schema().arguments().size()).vec();
    compute();
    for (auto& argument : arguments) map_tensors(argument, as_captured);
    capture_->graph.push_back([op = op_, arguments, results = results_](const Operation& launch) {
      // A kernel is not dispatched again, so neither autograd nor autocast sees it.
      const c10::impl::ExcludeDispatchKeyGuard direct(c10::autograd_dispatch_keyset_with_ADInplaceOrView |
                                                      c10::autocast_dispatch_keyset);
      torch::jit::Stack stack = arguments;
      Call call(op, stack);
      call.operation_ = launch;
      call.results_ = results;
      call.compute();
    });
  }

  void for_each_argument(const std::function<void(c10::IValue&, bool written)>& visit) {
    const auto& arguments = op_.schema().arguments();
    for (size_t index = 0; index < arguments.size(); index++) {
      const auto* alias = arguments[index].alias_info();
      visit(torch::jit::peek(stack_, index, arguments.size()), alias && alias->isWrite());
    }
  }

  // Returns the GPU that all tensor arguments are on. As in CUDA's kernels, scalars and indices may be on the host.
  c10::DeviceIndex find_device() {
    std::optional<at::Device> found;
    for_each_argument([&](c10::IValue& value, bool written) {
      const bool is_indices = value.isOptionalTensorList();
      map_tensors(value, [&](const Tensor& tensor) {
        if (tensor.is_cpu() && !written && (tensor.dim() == 0 || is_indices)) return tensor;
        if (found && found != tensor.device()) {
          fail("tensors of two devices", text(name_, " got ", *found, " and ", tensor.device()));
        }
        found = tensor.device();
        return tensor;
      });
    });
    if (!found) fail("not implemented", text(name_, " takes no tensor"));
    return device_ = found->index();
  }

  void check(const Tensor& tensor, Access access) const {
    const size_t bytes = at::detail::computeStorageNbytes(tensor.sizes(), tensor.strides(), tensor.itemsize());
    if (!bytes) return;
    if (!capture_) return check_access(operation_, name_, tensor.const_data_ptr(), bytes, access);
    char* values = static_cast<char*>(backing(tensor.const_data_ptr()));
    if (access == Access::kWrite) capture_->overwritten.emplace_back(values, std::string(values, bytes));
  }

  Tensor to_host(const Tensor& tensor, bool written) {
    if (!tensor.is_cuda()) return tensor;
    check(tensor, written ? Access::kWrite : Access::kRead);
    arguments_.push_back(tensor);
    const Tensor alias = host_alias(tensor);
    if (written) written_.emplace_back(tensor, alias);
    return written ? alias : as_tensor_core_input(alias);
  }

  // Rounds the input of a matrix product or convolution as tensor cores do: they take bfloat16 or TF32, and sum in f32.
  Tensor as_tensor_core_input(const Tensor& values) {
    const bool is_product = kMatrixProducts.count(name_);
    if ((!is_product && !kConvolutions.count(name_)) || !op_.schema().overload_name().empty()) return values;
    if (values.scalar_type() == at::kBFloat16) {
      result_type_ = at::kBFloat16;
      return values.to(at::kFloat);
    }
    const bool tf32 = is_product ? at::globalContext().allowTF32CuBLAS() : at::globalContext().allowTF32CuDNN();
    return tf32 && values.scalar_type() == at::kFloat ? round_to_tf32(values) : values;
  }

  // Resizes an output argument whose alias the CPU kernel has resized.
  void resize_like_alias(const Tensor& original, const Tensor& alias) const {
    if (original.sizes() == alias.sizes()) return;
    const Tensor values = alias.clone();
    fill(original.resize_(values.sizes()), values);
  }

  Tensor to_device(const Tensor& result) {
    for (const auto& [original, alias] : written_) {
      if (alias.is_same(result)) return original;
    }
    if (!capture_ && next_result_ < results_.size()) return fill(results_[next_result_++], result);
    const Tensor dense = result.is_non_overlapping_and_dense() ? result : result.contiguous();
    const auto options = dense.options().device(at::kCUDA, device_).dtype(result_type_.value_or(dense.scalar_type()));
    const Tensor target = at::empty_strided(dense.sizes(), dense.strides(), options);
    if (capture_) results_.push_back(as_captured(target));
    return fill(target, dense);
  }

  Tensor fill(const Tensor& target, const Tensor& values) const {
    check(target, Access::kWrite);
    host_alias(target).copy_(values);
    return target;
  }

  const c10::OperatorHandle& op_;
  const std::string& name_;
  torch::jit::Stack& stack_;
  c10::DeviceIndex device_ = 0;
  Operation operation_;
  Capture* capture_ = nullptr;
  // The new tensors that a captured call has returned. A launch writes to the same ones.
  std::vector<Tensor> results_;
  size_t next_result_ = 0;
  // Keeps the arguments' memory alive while the stack holds only their aliases.
  std::vector<Tensor> arguments_;
  // The arguments that the operator writes to, each with its host alias.
  std::vector<std::pair<Tensor, Tensor>> written_;
  std::optional<at::ScalarType> result_type_;
};

}  // namespace

void run_on_cpu(const c10::OperatorHandle& op, torch::jit::Stack* stack) { Call(op, *stack).run(); }

}  // namespace fake
