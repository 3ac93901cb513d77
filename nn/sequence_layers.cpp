#include <algorithm>
#include <cmath>

#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/map_to_vector.h>
#include <tachy/core/ops.h>
#include <tachy/core/ops/recurrent.h>
#include <tachy/nn/sequence_layers.h>

namespace tachy::nn {

using detail::refuse;

Embedding::Embedding(int64_t count, int64_t size, const Rng& rng) {
  if (count < 1 || size < 1) refuse("Embedding: the sizes must be at least 1, not {} and {}", count, size);
  weight_ = add_parameter("weight", rng.replicated().normal({count, size}));
}

Tensor Embedding::operator()(const Tensor& index) const {
  if (index.dtype() != DType::int64 && index.dtype() != DType::uint8)
    refuse("Embedding: indices must be int64 or uint8, not {}", to_string(index.dtype()));
  return take(weight_, index.to(DType::int64));
}

Recurrent::Recurrent(std::string_view name, int64_t gates, int64_t inputs, int64_t hidden, const Rng& rng,
                     const RecurrentOptions& options)
    : name_(name), directions_(options.bidirectional ? 2 : 1) {
  if (std::min({inputs, hidden, options.layers}) < 1) {
    refuse("{}: the sizes and the number of layers must be at least 1, not {}, {} and {}", name, inputs,
           hidden, options.layers);
  }
  const auto width = static_cast<double>(hidden);
  const double columns = inputs + width * options.layers + width * (options.layers - 1) * directions_;
  require_memory(columns * width * gates * directions_ * sizeof(float), "the recurrent layer's weights",
                 rng.state().device());
  const double bound = 1 / std::sqrt(width);
  for (int64_t i = 0; i < options.layers * directions_; ++i) {
    const auto add = [&](std::string_view kind, const Shape& shape) {
      return add_parameter(
          fmt::format("{}_l{}{}", kind, i / directions_, i % directions_ == 1 ? "_reverse" : ""),
          rng.replicated().uniform(shape, -bound, bound));
    };
    const int64_t rows = gates * hidden;
    weights_.push_back({add("weight_ih", {rows, i < directions_ ? inputs : directions_ * hidden}),
                        add("weight_hh", {rows, hidden}), add("bias_ih", {rows}), add("bias_hh", {rows})});
  }
}

Recurrent::Tensors Recurrent::run(const Tensor& x, Tensors state, const Tensor& starts, Scan scan) const {
  const Tensor& weight = weight_ih();
  if (x.rank() != 3 || x.size(2) != weight.size(1))
    refuse("{}: the input must be [length, batch, {}], not {}", name_, weight.size(1), to_string(x.shape()));
  if (starts.defined() && directions_ > 1) refuse("{}: a bidirectional layer takes no starts", name_);
  if (starts.defined() && starts.shape() != Shape(x.size(0), x.size(1))) {
    refuse("{}: starts must be [length, batch], [{}, {}], not {}", name_, x.size(0), x.size(1),
           to_string(starts.shape()));
  }
  const Shape shape{weights_.size(), x.size(1), weights_[0].weight_hh.size(1)};
  const DType dtype = std::max(x.dtype(), weight.dtype());
  if (std::ranges::none_of(state, &Tensor::defined)) {
    for (Tensor& part : state) part = zeros(shape, dtype, weight.device());
  }
  for (const Tensor& part : state) {
    if (!part.defined()) refuse("{}: the state needs both the hidden state and the cell state", name_);
    if (part.shape() != shape && (shape[0] != 1 || part.shape() != Shape(shape[1], shape[2]))) {
      refuse("{}: the state must be [layers * directions, batch, hidden], {}, not {}", name_,
             to_string(shape), to_string(part.shape()));
    }
  }
  if (x.size(0) == 0) {
    state.insert(state.begin(), zeros({0, shape[1], directions_ * shape[2]}, dtype, weight.device()));
    return state;
  }

  // Each tensor of the state, by layer and direction. An entry is replaced once its layer has run.
  std::vector<Tensors> states =
      detail::map_to_vector(state, [&](const Tensor& part) { return unbind(reshape(part, shape)); });
  Tensor sequence = x;
  Tensors outputs;
  for (size_t i = 0; i < weights_.size(); ++i) {
    const bool is_reversed = outputs.size() == 1;
    const Tensors first = detail::map_to_vector(states, [&](const Tensors& part) { return part[i]; });
    const Tensors steps = scan(is_reversed ? flip(sequence, 0) : sequence, weights_[i], first, starts);
    for (size_t part = 0; part < states.size(); ++part) states[part][i] = steps[part][-1];
    outputs.push_back(is_reversed ? flip(steps[0], 0) : steps[0]);
    if (std::ssize(outputs) < directions_) continue;
    sequence = is_reversed ? concatenate(outputs, -1) : outputs[0];
    outputs.clear();
  }
  Tensors results{sequence};
  for (size_t part = 0; part < states.size(); ++part)
    results.push_back(reshape(stack(states[part]), state[part].shape()));
  return results;
}

Lstm::Lstm(int64_t inputs, int64_t hidden, const Rng& rng, const RecurrentOptions& options)
    : Recurrent("Lstm", 4, inputs, hidden, rng, options) {}

std::pair<Tensor, Lstm::State> Lstm::operator()(const Tensor& x, const State& state,
                                                const Tensor& starts) const {
  const Scan scan = [](const Tensor& inputs, const Weights& w, const Tensors& first,
                       const Tensor& flags) -> Tensors {
    const Tensor projected = matmul(inputs, transpose(w.weight_ih)) + (w.bias_ih + w.bias_hh);
    const auto [hiddens, cells] = detail::lstm_states(projected, w.weight_hh, first[0], first[1], flags);
    return {hiddens, cells};
  };
  const Tensors results = run(x, {state.first, state.second}, starts, scan);
  return {results[0], {results[1], results[2]}};
}

Gru::Gru(int64_t inputs, int64_t hidden, const Rng& rng, const RecurrentOptions& options)
    : Recurrent("Gru", 3, inputs, hidden, rng, options) {}

std::pair<Tensor, Tensor> Gru::operator()(const Tensor& x, const Tensor& state, const Tensor& starts) const {
  const Scan scan = [](const Tensor& inputs, const Weights& w, const Tensors& first,
                       const Tensor& flags) -> Tensors {
    const Tensor projected = matmul(inputs, transpose(w.weight_ih)) + w.bias_ih;
    return {detail::gru_states(projected, w.weight_hh, first[0], w.bias_hh, flags)};
  };
  const Tensors results = run(x, {state}, starts, scan);
  return {results[0], results[1]};
}

}  // namespace tachy::nn
