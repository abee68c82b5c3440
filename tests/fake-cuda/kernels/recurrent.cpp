// CPU kernels for the fused recurrent cells and cuDNN's recurrent layers, which only CUDA has.

#include "kernels.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/sigmoid_backward.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/tanh_backward.h>
#include <ATen/ops/zeros_like.h>

#include "../device/gpus.h"
#include "../device/report.h"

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

// One forward pass of one layer of cuDNN, over inputs of [length, batch, features].
struct Layer {
  // As cuDNN does, it reads its parameters from the buffer, and takes only their shapes from the list.
  Layer(const Tensor& input, at::TensorList shapes, const Tensor& buffer, const Tensor& first_h, Optional first_c) {
    int64_t offset = 0;
    for (const Tensor& shape : shapes) {
      weights.push_back(buffer.view(-1).narrow(0, offset, shape.numel()).view(shape.sizes()));
      offset += shape.numel();
    }
    h = {first_h[0]};
    if (first_c && first_c->defined()) c = {(*first_c)[0]};
    for (const Tensor& step : input.unbind(0)) {
      const Tensor of_input = step.mm(weights[0].t()), of_h = h.back().mm(weights[1].t());
      h.emplace_back();
      saved.emplace_back();
      if (c.empty()) {
        std::tie(h.back(), saved.back()) = gru_cell(of_input, of_h, h[h.size() - 2], weights[2], weights[3]);
      } else {
        c.emplace_back();
        std::tie(h.back(), c.back(), saved.back()) = lstm_cell(of_input, of_h, c[c.size() - 2], weights[2], weights[3]);
      }
    }
  }

  // `h` and `c` begin with the initial state. A GRU has no `c`.
  std::vector<Tensor> weights, h, c, saved;
};

constexpr int64_t kLstm = 2, kGru = 3;

// Returns the outputs, the last h and c, the scratch space for the backward pass, and the buffer of parameters.
std::tuple<Tensor, Tensor, Tensor, Tensor, Tensor> rnn(const Tensor& input, at::TensorList shapes, int64_t stride,
                                                       Optional buffer, const Tensor& h, Optional c, int64_t mode,
                                                       int64_t size, int64_t projection, int64_t layers,
                                                       bool batch_first, double dropout, bool train, bool bidirectional,
                                                       at::IntArrayRef batch_sizes, Optional) {
  const bool is_plain = stride == 4 && layers == 1 && !projection && !batch_first && !dropout && !bidirectional;
  if (!is_plain || !batch_sizes.empty() || !buffer || !buffer->defined()) {
    fail("not implemented", "cuDNN's recurrent layers, other than one plain layer with its parameters in one buffer");
  }
  const bool has_c = c && c->defined();
  TORCH_CHECK(mode == (has_c ? kLstm : kGru) && h.sizes() == at::IntArrayRef({1, input.size(1), size}), "bad state");
  TORCH_CHECK(h.is_contiguous() && (!has_c || c->is_contiguous()), "rnn: hx is not contiguous");
  const bool is_wrong = take_fault(current_device(), "wrong-rnn");
  const Layer layer(input, shapes, is_wrong ? buffer->flip(0) : *buffer, h, c);
  const Tensor last_c = has_c ? layer.c.back().unsqueeze(0) : h.new_empty({0});
  return {at::stack(at::TensorList(layer.h).slice(1)), layer.h.back().unsqueeze(0), last_c,
          input.new_empty({train}, at::kByte), buffer->clone()};
}

// Returns the gradients with respect to the input, the first h and c, and the parameters.
std::tuple<Tensor, Tensor, Tensor, std::vector<Tensor>> rnn_backward(
    const Tensor& input, at::TensorList shapes, int64_t, const Tensor& buffer, const Tensor& h, Optional c,
    const Tensor&, Optional grad_outputs, Optional grad_last_h, Optional grad_last_c, int64_t, int64_t, int64_t,
    int64_t, bool, double, bool train, bool, at::IntArrayRef, Optional, const Tensor&, std::array<bool, 4>) {
  TORCH_CHECK(train, "cudnn RNN backward can only be called in training mode");
  const Layer layer(input, shapes, buffer, h, c);
  Tensor grad_h = add_optional(at::zeros_like(h), grad_last_h)[0], grad_c;
  if (!layer.c.empty()) grad_c = add_optional(at::zeros_like(h), grad_last_c)[0];
  Tensor grad_input = at::zeros_like(input);
  std::vector<Tensor> grads;
  for (const Tensor& weight : layer.weights) grads.push_back(at::zeros_like(weight));
  for (int64_t time = input.size(0) - 1; time >= 0; time--) {
    if (grad_outputs && grad_outputs->defined()) grad_h = grad_h.add((*grad_outputs)[time]);
    Tensor of_input, of_h, direct;
    if (layer.c.empty()) {
      std::tie(of_input, of_h, direct, std::ignore, std::ignore) = gru_cell_backward(grad_h, layer.saved[time], false);
    } else {
      std::tie(of_input, grad_c, std::ignore) =
          lstm_cell_backward(grad_h, grad_c, layer.c[time], layer.c[time + 1], layer.saved[time], false);
      of_h = of_input;
    }
    grad_input[time].copy_(of_input.mm(layer.weights[0]));
    grad_h = add_optional(of_h.mm(layer.weights[1]), direct);
    grads[0].add_(of_input.t().mm(input[time]));
    grads[1].add_(of_h.t().mm(layer.h[time]));
    grads[2].add_(of_input.sum(0));
    grads[3].add_(of_h.sum(0));
  }
  return {grad_input, grad_h.unsqueeze(0), grad_c.defined() ? grad_c.unsqueeze(0) : grad_c, grads};
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, CPU, library) {
  library.impl("_cudnn_rnn", rnn);
  library.impl("_cudnn_rnn_backward", rnn_backward);
  library.impl("_thnn_fused_lstm_cell", lstm_cell);
  library.impl("_thnn_fused_lstm_cell_backward_impl", lstm_cell_backward);
  library.impl("_thnn_fused_gru_cell", gru_cell);
  library.impl("_thnn_fused_gru_cell_backward", gru_cell_backward);
}

}  // namespace fake
