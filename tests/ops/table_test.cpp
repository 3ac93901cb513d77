// The checks that every row of the table goes through.

#include <cstdlib>
#include <set>

#include <tachy/check/op_inputs.h>
#include <tachy/core/ops/schema.h>

#include "support/tensors.h"

namespace tachy::testing {
namespace {

using namespace check;
using Function = std::function<Tensor(const Tensors&)>;

/// TACHY_TEST_OP, if set, selects the rows whose names start with it.
void for_each_case(const std::function<void(const OpCase&)>& check) {
  const char* selected = std::getenv("TACHY_TEST_OP");
  for (const OpCase& op : op_cases()) {
    if (selected != nullptr && !op.name.starts_with(selected)) continue;
    INFO(op.name, " of ", to_string(Shape(op.inputs[0].shape)));
    check(op);
  }
}

Function first_order(const OpCase& op) {
  return [&op](const Tensors& x) { return score(op.op(x)); };
}

Function second_order(const OpCase& op) {
  return [&op](const Tensors& x) {
    Tensor total = zeros({}, floating(x).front().dtype());
    for (const Tensor& gradient : grad(score(op.op(x)), floating(x))) total += score(gradient);
    return total;
  };
}

/// The op's value, then its first and second derivatives.
std::function<Tensors(const Tensors&)> with_derivatives(const OpCase& op) {
  return [&op, differentiable = is_differentiable(op)](const Tensors& x) {
    Tensors results{op.op(x)};
    if (!differentiable) return results;
    for (const Function& order : {first_order(op), second_order(op)}) {
      for (const Tensor& gradient : grad(order(x), floating(x))) results.push_back(gradient);
    }
    return results;
  };
}

/// Compares slopes along random directions, each of which tries every element of the gradient.
void check_finite_differences(const Function& function, const Tensors& inputs) {
  constexpr double kStep = 1e-6;
  const Rng rng(2);
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!is_floating(inputs[i].dtype())) continue;
    const Tensor gradient = grad(function(inputs), inputs[i]);
    REQUIRE(gradient.shape() == inputs[i].shape());
    for (int turn = 0; turn < 3; ++turn) {
      const Tensor direction = rng.normal(inputs[i].shape(), DType::float64);
      const auto moved = [&](double step) {
        Tensors there = inputs;
        there[i] = detach(inputs[i] + step * direction);
        return function(there).item<double>();
      };
      INFO("input ", i);
      check_close(sum(gradient * direction), {(moved(kStep) - moved(-kStep)) / (2 * kStep)}, 2e-6);
    }
  }
}

TEST_CASE("each op agrees with a naive loop, on each instruction set and with any strides") {
  for_each_case([](const OpCase& op) {
    const std::vector<Array> arrays = draw(op, 0);
    const Array naive = op.naive(arrays);
    const Tensor expected = Tensor::from(naive.values, Shape(naive.shape));
    for (const Storage storage : {Storage::dense, Storage::reversed_axes, Storage::spaced}) {
      CAPTURE(static_cast<int>(storage));
      check_close(op.op(tensors_of(op, arrays, DType::float64, storage)), expected, 1e-12);
      on_each_instruction_set(
          [&] { check_close(op.op(tensors_of(op, arrays, DType::float32, storage)), expected, 1e-5); });
    }
  });
}

TEST_CASE("each op takes bfloat16, and agrees with a naive loop to its precision") {
  for_each_case([](const OpCase& op) {
    std::vector<Array> arrays = draw(op, 0);
    const Tensors inputs = tensors_of(op, arrays, DType::bfloat16);
    for (size_t i = 0; i < arrays.size(); ++i) arrays[i].values = inputs[i].to_vector<double>();
    check_close(op.op(inputs), op.naive(arrays).values, 4e-2);
  });
}

TEST_CASE("each op's first and second derivatives agree with finite differences") {
  for_each_case([](const OpCase& op) {
    if (!is_differentiable(op)) return;
    for (const Storage storage : {Storage::dense, Storage::reversed_axes}) {
      const Tensors inputs = tensors_of(op, draw(op, 3), DType::float64, storage);
      check_finite_differences(first_order(op), inputs);
      INFO("second order");
      check_finite_differences(second_order(op), inputs);
    }
  });
}

TEST_CASE("each op's float32 gradient agrees with the float64 one on each instruction set") {
  for_each_case([](const OpCase& op) {
    if (!is_differentiable(op)) return;
    const auto gradients = [&](DType dtype) {
      const Tensors inputs = tensors_of(op, draw(op, 4), dtype);
      return grad(score(op.op(inputs)), floating(inputs));
    };
    const Tensors expected = gradients(DType::float64);
    on_each_instruction_set([&] {
      const Tensors actual = gradients(DType::float32);
      for (size_t i = 0; i < actual.size(); ++i) check_close(actual[i], expected[i], 1e-4);
    });
  });
}

TEST_CASE("each op, compiled with its derivatives, gives the bits that it gives eagerly") {
  for_each_case([](const OpCase& op) {
    const auto function = with_derivatives(op);
    on_each_instruction_set([&] {
      const auto alone = compile(op.op);
      const auto whole = compile(function);
      for (uint64_t call = 0; call < 3; ++call) {
        const Tensors inputs = tensors_of(op, draw(op, call), DType::float32,
                                          call < 2 ? Storage::dense : Storage::reversed_axes);
        CHECK(identical(alone(inputs), op.op(inputs)));
        CHECK(identical(whole(inputs), function(inputs)));
      }
    });
  });
}

TEST_CASE("each op needs only the primitives, and gives the same values and derivatives with them") {
#define TACHY_NAME(name) #name,
  const std::set<std::string> composites{TACHY_COMPOSITES(TACHY_NAME)};
#undef TACHY_NAME
  for_each_case([&](const OpCase& op) {
    const auto function = with_derivatives(op);
    const Tensors inputs = tensors_of(op, draw(op, 5), DType::float32);
    const Tensors expected = function(inputs);
    const detail::PrimitivesOnly primitives_only;
    const auto compiled = compile(function);
    const Tensors actual = compiled(inputs);
    for (const OpProfile& kernel : compiled.profile()) CHECK(!composites.contains(kernel.name));
    CHECK(identical(actual, function(inputs)));
    for (size_t i = 0; i < actual.size(); ++i) check_close(actual[i], expected[i], 1e-4);
  });
}

}  // namespace
}  // namespace tachy::testing
