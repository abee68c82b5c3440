// CPU kernels for the fused recurrent cells, which only CUDA has.

#include "kernels.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/sigmoid_backward.h>
#include <ATen/ops/tanh_backward.h>
#include <ATen/ops/zeros_like.h>

namespace fake {
namespace {

using at::Tensor;
using Optional = const std::optional<Tensor>&;

Tensor add_optional(const Tensor& values, Optional addend) {
  return addend && addend->defined() ? values.add(*addend) : values;
}

Tensor bias_gradient(const Tensor& grad_gates, bool has_bias) { return has_bias ? grad_gates.sum(0) : Tensor(); }

// Returns h, c, and the gates for the backward pass.
std::tuple<Tensor, Tensor, Tensor> lstm_cell(const Tensor& input_gates, const Tensor& hidden_gates, const Tensor& old_c,
                                             Optional input_bias, Optional hidden_bias) {
  const auto sums = add_optional(input_gates, input_bias).add(add_optional(hidden_gates, hidden_bias)).chunk(4, 1);
  const Tensor in = sums[0].sigmoid(), forget = sums[1].sigmoid(), cell = sums[2].tanh(), out = sums[3].sigmoid();
  const Tensor c = forget.mul(old_c).add(in.mul(cell));
  return {out.mul(c.tanh()), c, at::cat({in, forget, cell, out}, 1)};
}

// Returns the gradients with respect to the gates' pre-activations, the old c and either bias.
std::tuple<Tensor, Tensor, Tensor> lstm_cell_backward(Optional grad_hy, Optional grad_cy, const Tensor& old_c,
                                                      const Tensor& c, const Tensor& saved, bool has_bias) {
  const auto gates = saved.chunk(4, 1);
  const Tensor &in = gates[0], &forget = gates[1], &cell = gates[2], &out = gates[3];
  const Tensor grad_h = add_optional(at::zeros_like(c), grad_hy);
  const Tensor grad_c = add_optional(at::tanh_backward(grad_h.mul(out), c.tanh()), grad_cy);
  const Tensor grad_sums =
      at::cat({at::sigmoid_backward(grad_c.mul(cell), in), at::sigmoid_backward(grad_c.mul(old_c), forget),
               at::tanh_backward(grad_c.mul(in), cell), at::sigmoid_backward(grad_h.mul(c.tanh()), out)},
              1);
  return {grad_sums, grad_c.mul(forget), bias_gradient(grad_sums, has_bias)};
}

// Returns h, and what the backward pass needs.
std::tuple<Tensor, Tensor> gru_cell(const Tensor& input_gates, const Tensor& hidden_gates, const Tensor& old_h,
                                    Optional input_bias, Optional hidden_bias) {
  const auto input = add_optional(input_gates, input_bias).chunk(3, 1);
  const auto hidden = add_optional(hidden_gates, hidden_bias).chunk(3, 1);
  const Tensor reset = input[0].add(hidden[0]).sigmoid(), update = input[1].add(hidden[1]).sigmoid();
  const Tensor candidate = input[2].add(reset.mul(hidden[2])).tanh();
  return {candidate.lerp(old_h, update), at::cat({reset, update, candidate, old_h, hidden[2]}, 1)};
}

// Returns the gradients with respect to the input gates, the hidden gates, the old h and the two biases.
std::tuple<Tensor, Tensor, Tensor, Tensor, Tensor> gru_cell_backward(const Tensor& grad_h, const Tensor& saved,
                                                                     bool has_bias) {
  const auto parts = saved.chunk(5, 1);
  const Tensor &reset = parts[0], &update = parts[1], &candidate = parts[2], &old_h = parts[3], &hidden = parts[4];
  const Tensor grad_candidate = at::tanh_backward(grad_h.sub(grad_h.mul(update)), candidate);
  const Tensor grad_reset = at::sigmoid_backward(grad_candidate.mul(hidden), reset);
  const Tensor grad_update = at::sigmoid_backward(grad_h.mul(old_h.sub(candidate)), update);
  const Tensor grad_input = at::cat({grad_reset, grad_update, grad_candidate}, 1);
  const Tensor grad_hidden = at::cat({grad_reset, grad_update, grad_candidate.mul(reset)}, 1);
  return {grad_input, grad_hidden, grad_h.mul(update), bias_gradient(grad_input, has_bias),
          bias_gradient(grad_hidden, has_bias)};
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, CPU, library) {
  library.impl("_thnn_fused_lstm_cell", lstm_cell);
  library.impl("_thnn_fused_lstm_cell_backward_impl", lstm_cell_backward);
  library.impl("_thnn_fused_gru_cell", gru_cell);
  library.impl("_thnn_fused_gru_cell_backward", gru_cell_backward);
}

}  // namespace fake
