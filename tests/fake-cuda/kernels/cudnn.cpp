// CPU kernels for the cuDNN operators that libtorch selects by itself, apart from convolutions.

#include "kernels.h"

#include <ATen/ops/native_batch_norm.h>
#include <ATen/ops/native_batch_norm_backward.h>

namespace fake {
namespace {

using at::Tensor;
using Optional = const std::optional<Tensor>&;

// The last result is cuDNN's scratch space for the backward pass.
std::tuple<Tensor, Tensor, Tensor, Tensor> batch_norm(const Tensor& input, const Tensor& weight, Optional bias,
                                                      Optional mean, Optional variance, bool training, double momentum,
                                                      double epsilon) {
  return std::tuple_cat(at::native_batch_norm(input, weight, bias, mean, variance, training, momentum, epsilon),
                        std::tuple(input.new_empty({0}, at::kByte)));
}

std::tuple<Tensor, Tensor, Tensor> batch_norm_backward(const Tensor& input, const Tensor& grad_output,
                                                       const Tensor& weight, Optional mean, Optional variance,
                                                       Optional batch_mean, Optional batch_scale, double epsilon,
                                                       const Tensor&) {
  return at::native_batch_norm_backward(grad_output, input, weight, mean, variance, batch_mean, batch_scale,
                                        /*train=*/true, epsilon, {true, true, true});
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, CPU, library) {
  library.impl("cudnn_batch_norm", batch_norm);
  library.impl("cudnn_batch_norm_backward", batch_norm_backward);
}

}  // namespace fake
