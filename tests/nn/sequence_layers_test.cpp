#include <cmath>

#include <tachy/nn/sequence_layers.h>

#include "support/tensors.h"

namespace tachy::testing {
namespace {

/// The outputs of a recurrent layer, then its hidden and any cell state, by the equations of PyTorch's
/// manual.
std::vector<Tensor> unrolled_recurrence(const NamedTensors& weights, const nn::RecurrentOptions& options,
                                        Tensor x, const std::vector<Tensor>& state) {
  const bool is_lstm = state.size() == 2;
  const int64_t length = x.size(0);
  const int64_t size = state[0].size(-1);
  std::vector<Tensor> hiddens;
  std::vector<Tensor> cells;
  for (int64_t layer = 0; layer < options.layers; ++layer) {
    std::vector<Tensor> directions;
    for (int backward = 0; backward <= options.bidirectional; ++backward) {
      const std::string suffix = "_l" + std::to_string(layer) + (backward ? "_reverse" : "");
      const auto gate = [&](const std::string& kind, const Tensor& input, int64_t i) {
        const Tensor all = matmul(input, transpose(weights.at(("weight_" + kind).append(suffix)))) +
                           weights.at(("bias_" + kind).append(suffix));
        return slice(all, 1, i * size, (i + 1) * size);
      };
      Tensor h = state.front()[std::ssize(hiddens)];
      Tensor c = state.back()[std::ssize(hiddens)];
      std::vector<Tensor> outputs(length);
      for (int64_t step = 0; step < length; ++step) {
        const int64_t t = backward ? length - 1 - step : step;
        const auto both = [&](int64_t i) { return gate("ih", x[t], i) + gate("hh", h, i); };
        if (is_lstm) {
          c = sigmoid(both(1)) * c + sigmoid(both(0)) * tanh(both(2));
          h = sigmoid(both(3)) * tanh(c);
        } else {
          const Tensor candidate = tanh(gate("ih", x[t], 2) + sigmoid(both(0)) * gate("hh", h, 2));
          h = (1 - sigmoid(both(1))) * candidate + sigmoid(both(1)) * h;
        }
        outputs[t] = h;
      }
      directions.push_back(stack(outputs));
      hiddens.push_back(h);
      cells.push_back(c);
    }
    x = concatenate(directions, -1);
  }
  return is_lstm ? std::vector{x, stack(hiddens), stack(cells)} : std::vector{x, stack(hiddens)};
}

TEST_CASE("Lstm and Gru agree with their equations in values and gradients, eager and compiled") {
  const Rng rng(0);
  for (const nn::RecurrentOptions options : {nn::RecurrentOptions{1, false}, {2, false}, {2, true}}) {
    const nn::Lstm lstm(3, 4, rng, options);
    const nn::Gru gru(3, 4, rng, options);
    const Shape shape{options.layers * (options.bidirectional ? 2 : 1), 2, 4};
    const std::vector<Tensor> inputs{rng.normal({6, 2, 3}), rng.normal(shape), rng.normal(shape)};
    const auto with_gradients = [&](std::vector<Tensor> results, std::vector<Tensor> wrt) {
      for (const auto& parameters : {lstm.parameters(), gru.parameters()})
        wrt.insert(wrt.end(), parameters.begin(), parameters.end());
      Tensor loss = zeros({});
      for (const Tensor& result : results) loss += sum(exp(result));
      for (const Tensor& gradient : grad(loss, wrt)) results.push_back(gradient);
      return results;
    };
    const auto by_layers = [&](const std::vector<Tensor>& x) {
      const auto [lstm_outputs, lstm_state] = lstm(x[0], {x[1], x[2]});
      const auto [gru_outputs, gru_state] = gru(x[0], x[1]);
      return with_gradients({lstm_outputs, lstm_state.first, lstm_state.second, gru_outputs, gru_state}, x);
    };
    std::vector<Tensor> expected =
        unrolled_recurrence(lstm.state(), options, inputs[0], {inputs[1], inputs[2]});
    for (const Tensor& x : unrolled_recurrence(gru.state(), options, inputs[0], {inputs[1]}))
      expected.push_back(x);
    expected = with_gradients(expected, inputs);
    const std::vector<Tensor> actual = by_layers(inputs);
    for (size_t i = 0; i < expected.size(); ++i) check_close(actual.at(i), expected[i], 1e-4);
    CHECK(identical(compile(by_layers)(inputs), actual));
  }
}

TEST_CASE("a recurrent layer's state starts at zero, and carries a sequence on") {
  const Rng rng(0);
  const nn::Lstm lstm(3, 4, rng);
  const Tensor x = rng.normal({5, 2, 3});
  const auto [whole, last] = lstm(x);
  CHECK(last.first.shape() == Shape(1, 2, 4));
  nn::Lstm::State state{zeros({2, 4}), zeros({2, 4})};
  for (const Tensor& part : split(x, {2, 0, 3}, 0)) state = lstm(part, state).second;
  check_close(state.first, whole[-1], 1e-5);
  check_close(state.second, last.second[0], 1e-5);

  const nn::Gru gru(3, 4, rng, {.bidirectional = true});
  CHECK(gru(zeros({0, 2, 3})).first.shape() == Shape(0, 2, 8));
  for (const Tensor& empty : {lstm(zeros({5, 0, 3})).first, gru(zeros({5, 0, 3})).first}) {
    for (const Tensor& gradient : grad(sum(empty), {lstm.parameters()[1], gru.parameters()[1]}))
      CHECK(identical(gradient, zeros_like(gradient)));
  }
}

TEST_CASE("a sequence with starts is its episodes run one by one, in values and gradients") {
  const Rng rng(0);
  const nn::Lstm lstm(3, 4, rng, {.layers = 2});
  const nn::Gru gru(3, 4, rng, {.layers = 2});
  const std::vector<Tensor> inputs{rng.normal({6, 2, 3}), rng.normal({2, 2, 4}), rng.normal({2, 2, 4})};
  const Tensor starts = transpose(Tensor::from({1, 0, 0, 1, 1, 0, 0, 0, 1, 0, 0, 1}, {2, 6}));
  const auto both = [&](const Tensor& x, const Tensor& hidden, const Tensor& cell, const Tensor& flags) {
    return concatenate({lstm(x, {hidden, cell}, flags).first, gru(x, hidden, flags).first}, -1);
  };
  const auto with_gradients = [&](const Tensor& y, std::vector<Tensor> wrt) {
    for (const auto& parameters : {lstm.parameters(), gru.parameters()})
      wrt.insert(wrt.end(), parameters.begin(), parameters.end());
    std::vector<Tensor> results = grad(sum(exp(y)), wrt);
    results.push_back(y);
    return results;
  };
  std::vector<Tensor> sequences;
  for (const auto& [row, lengths] :
       {std::pair<int64_t, std::vector<int64_t>>(0, {3, 1, 2}), {1, {2, 3, 1}}}) {
    std::vector<Tensor> episodes;
    for (const Tensor& x : split(slice(inputs[0], 1, row, row + 1), lengths, 0)) {
      const bool continues = row == 1 && episodes.empty();
      episodes.push_back(continues ? both(x, slice(inputs[1], 1, 1), slice(inputs[2], 1, 1), {})
                                   : both(x, {}, {}, {}));
    }
    sequences.push_back(concatenate(episodes));
  }
  const std::vector<Tensor> expected = with_gradients(concatenate(sequences, 1), inputs);
  const auto whole = [&](const std::vector<Tensor>& x) {
    return with_gradients(both(x[0], x[1], x[2], starts), x);
  };
  const std::vector<Tensor> actual = whole(inputs);
  for (size_t i = 0; i < expected.size(); ++i) check_close(actual.at(i), expected[i], 1e-4);
  CHECK(identical(compile(whole)(inputs), actual));

  // Not even a NaN outlives its episode.
  const Tensor stale = where(reshape(starts[0], {2, 1}) == 1, NAN, inputs[1]);
  const std::vector<Tensor> clean = whole({inputs[0], inputs[1], inputs[1]});
  CHECK(identical(whole({inputs[0], clone(stale), clone(stale)}).back(), clean.back()));
  CHECK(identical(whole({inputs[0], clone(stale), clone(stale)}).at(4), clean.at(4)));
  CHECK(identical(both(inputs[0], inputs[1], inputs[2], starts == 1), actual.back()));
}

TEST_CASE("the gradient of a long sequence holds no copy of the weight for each step") {
  const nn::Lstm lstm(1, 128, Rng(0));
  const nn::Gru gru(1, 128, Rng(0));
  const Tensor x = ones({100, 1, 1});
  const int64_t before = heap_bytes();
  const std::vector<Tensor> gradients =
      grad(sum(lstm(x).first + gru(x).first), {lstm.parameters()[1], gru.parameters()[1]});
  CHECK(heap_bytes() - before < 50 * gradients[0].numel() * 4);
}

TEST_CASE("recurrent weights are uniform within the inverse root of the hidden size") {
  for (const Tensor& parameter : nn::Gru(5, 64, Rng(0)).parameters()) {
    CHECK(max(abs(parameter)).item<double>() <= 0.125);
    CHECK(max(abs(parameter)).item<double>() > 0.12);
  }
}

TEST_CASE("the recurrent layers name what does not fit") {
  const nn::Lstm lstm(3, 4, Rng(0), {.layers = 2});
  const Tensor x = ones({5, 6, 3});
  CHECK_ERROR(lstm(x[0]), "Lstm: the input must be [length, batch, 3], not [6, 3]");
  CHECK_ERROR(lstm(x, {ones({6, 4}), ones({6, 4})}), "[2, 6, 4], not [6, 4]");
  CHECK_ERROR(lstm(x, {ones({2, 6, 4}), {}}), "needs both the hidden state and the cell state");
  CHECK_ERROR(lstm(x, {}, ones({6, 5})), "Lstm: starts must be [length, batch], [5, 6], not [6, 5]");
  CHECK_ERROR(nn::Gru(3, 4, Rng(0), {.bidirectional = true})(x, {}, ones({5, 6})),
              "a bidirectional layer takes no starts");
  CHECK_ERROR(nn::Gru(3, 0, Rng(0)), "Gru: the sizes and the number of layers must be at least 1");
  CHECK_ERROR(nn::Gru(3, INT64_MAX, Rng(0)), "memory");
}

TEST_CASE("Embedding looks up rows, and sums the gradients of repeated indices") {
  const nn::Embedding embedding(3, 2, Rng(0));
  embedding.load_state({{"weight", Tensor::from({0, 1, 10, 11, 20, 21}, {3, 2})}});
  const Tensor index = Tensor::from({2, 0, 2}, {1, 3}, DType::uint8);
  check_close(embedding(index), Tensor::from({20, 21, 0, 1, 20, 21}, {1, 3, 2}));
  check_close(flatten(grad(sum(embedding(index)), embedding.weight())), {1, 1, 0, 0, 2, 2});
  CHECK_ERROR(embedding(index + 1), "index 3 is out of range");
  CHECK_ERROR(embedding(ones({2})), "Embedding: indices must be int64 or uint8, not float32");
  check_close(stddev(nn::Embedding(100, 100, Rng(0)).weight()), {1}, 0.02);
}

}  // namespace
}  // namespace tachy::testing
