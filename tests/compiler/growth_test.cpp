// Work and memory grow in proportion to the program.

#include <bitset>

#include <tachy/core/compiler/hazards.h>
#include <tachy/core/detail/history.h>
#include <tachy/core/random_stream.h>
#include <tachy/nn/optimizers.h>

#include "core/sliced_loops.h"

namespace tachy::testing {
namespace {

using Tensors = std::vector<Tensor>;

/// The number of ops whose output has an axis of that size.
int64_t ops_writing(const std::vector<OpProfile>& ops, int64_t size) {
  return std::ranges::count_if(ops, [&](const OpProfile& op) {
    const std::string outputs = op.description.substr(0, op.description.find_first_of("=<@"));
    return outputs.find(std::to_string(size) + ",") != std::string::npos ||
           outputs.find(std::to_string(size) + "]") != std::string::npos;
  });
}

TEST_CASE("compiled gradients of a loop over slices have the bits of eager ones") {
  const Tensor x = Rng(0).normal({7, 4, 6});
  for (const auto& entry : kReadParts) {
    CAPTURE(entry.first);
    const auto gradients = [&](const Tensor& y) { return loop_gradients(entry.second, y); };
    const auto compiled = compile(gradients);
    for (int call = 0; call < 2; ++call) CHECK(identical(compiled(x), gradients(x)));
  }
}

TEST_CASE(
    "the number of full-size ops in the gradients of a loop over slices does not grow with its length") {
  for (const auto& entry : kReadParts) {
    CAPTURE(entry.first);
    const auto full_size_ops = [&](int64_t steps) {
      const auto compiled = compile([&](const Tensor& x) { return loop_gradients(entry.second, x); });
      compiled(ones({steps, 4, 6}));
      return ops_writing(compiled.profile(), steps);
    };
    const int64_t few = full_size_ops(17);
    CHECK(few > 0);
    CHECK(full_size_ops(37) == few);
  }
}

TEST_CASE("the gradient of a loop over rows takes a few times the memory of the tensor") {
  const Tensor x = ones({64, 4096});
  constexpr int64_t kBytes = int64_t{64} * 4096 * 4;
  const auto gradient = [](const Tensor& y) { return grad(loop_loss(kReadParts.at("row"), y), y); };
  const auto compiled = compile(gradient);
  const int64_t before = heap_bytes();
  const Tensor from_program = compiled(x);
  CHECK(heap_bytes() - before < 5 * kBytes);
  const Tensor with_history = gradient(x);
  CHECK(heap_bytes() - before < 12 * kBytes);
}

TEST_CASE("a tensor that is concatenated one part at a time is copied once") {
  const auto grown = [](const Tensor& x) {
    Tensor all = tanh(slice(x, 0, 0, 1));
    for (int64_t t = 1; t < x.size(0); ++t) all = concatenate({all, tanh(slice(x, 0, t, t + 1))});
    return Tensors{all, grad(sum(square(all)), x)};
  };
  const Tensor x = Rng(0).normal({20, 3});
  const auto compiled = compile(grown);
  CHECK(identical(compiled(x), grown(x)));
  // The second joins the gradients of the slices.
  CHECK(std::ranges::count(compiled.profile(), "concatenate", &OpProfile::name) == 2);
}

TEST_CASE("a concatenation is kept if its parts change or another op reads it") {
  const auto function = [](const Tensor& x) {
    const Tensor part = clone(x);
    const Tensor before_write = concatenate({part, x});
    part.assign(0);
    const Tensor shared = concatenate({x, part});
    return concatenate({before_write, shared, shared, transpose(concatenate({x, -x}, 1))});
  };
  const Tensor x = Rng(0).normal({2, 2});
  CHECK(identical(compile(function)(x), function(x)));
}

TEST_CASE("the allocations of a first call grow in proportion to the layers") {
  const auto allocations = [](int layers) {
    Tensors weights;
    for (int i = 0; i < layers; ++i) weights.push_back(ones({2, 2}));
    nn::Adam adam(weights);
    const auto step = compile([&](Tensor x) {
      for (const Tensor& weight : weights) x = tanh(matmul(x, weight));
      adam.minimize(sum(x));
    });
    const int64_t count = allocations_in([&] { step(ones({2, 2})); });
    CHECK(std::ranges::count(step.profile(), "adam_update", &OpProfile::name) == 1);
    return count;
  };
  CHECK(allocations(1000) < 4.2 * allocations(250));
}

TEST_CASE("a node's ancestry has exactly the weights that it was computed from") {
  RandomStream random(0);
  Tensors weights;
  Tensors values{ones({})};
  std::vector<std::bitset<300>> expected(1);
  for (size_t i = 0; i < expected[0].size(); ++i) {
    detail::mark_weight(weights.emplace_back(ones({})));
    const size_t a = i - random.integer(std::min<int64_t>(std::ssize(values), 4));
    const size_t b = random.integer(std::ssize(values));
    values.push_back(values[a] * weights[i] + values[b]);
    expected.push_back((expected[a] | expected[b]).set(i));
  }
  for (size_t i = 1; i < values.size(); ++i) {
    const auto ancestry = detail::ancestry_of(*detail::impl_of(values[i]).node);
    std::bitset<300> found;
    for (size_t j = 0; j < weights.size(); ++j) found[j] = ancestry->has(weights[j]);
    CHECK(found == expected[i]);
  }
}

TEST_CASE("the ancestries in a deep network take little memory per layer") {
  constexpr int kLayers = 2000;
  Tensor x = ones({});
  for (int i = 0; i < kLayers; ++i) {
    const Tensor weight = ones({});
    detail::mark_weight(weight);
    x = x + x * weight;
  }
  const int64_t before = heap_bytes();
  detail::ancestry_of(*detail::impl_of(x).node);
  CHECK(heap_bytes() - before < 1000 * kLayers);  // a full list in each layer would take 16,000
}

TEST_CASE("written arguments are rejected exactly when they overlap another argument") {
  const auto write_two = compile([](const Tensors& x) {
    x[1].assign(x[0] + x[3]);
    x[2].assign(0);
  });
  const Tensor memory = zeros({14});
  RandomStream random(0);
  for (int trial = 0; trial < 200; ++trial) {
    Tensors parts;
    std::array<int64_t, 4> starts{};
    for (int64_t& start : starts) {
      start = random.integer(13);
      parts.push_back(slice(memory, 0, start, start + 2));
    }
    bool overlaps = false;
    for (const size_t i : {1, 2}) {
      for (size_t j = 0; j < 4; ++j) overlaps |= i != j && std::abs(starts[i] - starts[j]) < 2;
    }
    if (overlaps) {
      CHECK_ERROR(write_two(parts), "shares memory");
    } else {
      CHECK_NOTHROW(write_two(parts));
    }
  }
}

TEST_CASE("Hazards finds every conflict, and no others while a buffer has few ranges") {
  RandomStream random(0);
  detail::Graph graph;
  graph.buffers.resize(3);
  for (const int64_t offsets : {8, 200}) {
    const auto value = [&] {
      return detail::Value{static_cast<int>(random.integer(3)),
                           {DType::float32, {2}, {1}, random.integer(offsets)}};
    };
    detail::Hazards hazards(graph);
    std::vector<detail::Instruction> code;
    while (code.size() < 200) {
      const detail::Instruction op{nullptr, {}, {value()}, {value()}};
      size_t expected = 0;
      for (size_t i = 0; i < code.size(); ++i) {
        if (overlap(op.outputs[0], code[i].outputs[0]) || overlap(op.outputs[0], code[i].inputs[0]) ||
            overlap(op.inputs[0], code[i].outputs[0])) {
          expected = i + 1;
        }
      }
      const size_t found = hazards.earliest_position(op);
      CHECK((offsets == 8 ? found == expected : found >= expected));
      hazards.add(op, code.size());
      code.push_back(op);
    }
  }
}

}  // namespace
}  // namespace tachy::testing
