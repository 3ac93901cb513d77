#include <fmt/core.h>

#include <tachy/check/detail/comparison.h>
#include <tachy/check/detail/op_inputs.h>
#include <tachy/core/autodiff.h>
#include <tachy/core/compile.h>
#include <tachy/core/ops.h>
#include <tachy/core/rng.h>

namespace tachy::check {
namespace {

/// Winograd, which a GPU may pick, and long sums take most of float32's.
double tolerance_of(DType dtype) {
  return dtype == DType::float64 ? 1e-11 : dtype == DType::float32 ? 1e-4 : 3e-2;
}

void compare_case(Comparison& comparison, const OpCase& op) {
  using Function = std::function<Tensors(const Tensors&)>;
  const Function value = [&](const Tensors& x) { return Tensors{op.op(x)}; };
  const Function with_gradients = [&, differentiable = is_differentiable(op)](const Tensors& x) {
    Tensors results = value(x);
    if (!differentiable) return results;
    for (const Tensor& gradient : grad(score(results.front()), floating(x))) results.push_back(gradient);
    return results;
  };
  const auto compare = [&](const char* how, const Function& on_gpu, const Function& on_cpu, DType dtype,
                           Storage storage, uint64_t seed) {
    comparison.of(fmt::format("{} of {} in {}, {}", op.name, to_string(Shape(op.inputs[0].shape)),
                              to_string(dtype), how),
                  [&] {
                    const std::vector<Array> arrays = draw(op, seed);
                    const Tensors expected = on_cpu(tensors_of(op, arrays, dtype, storage));
                    const Tensors actual =
                        on_gpu(tensors_of(op, arrays, dtype, storage, comparison.device()));
                    for (size_t i = 0; i < expected.size(); ++i)
                      comparison.elements(actual[i], expected[i], tolerance_of(dtype));
                  });
  };
  compare("eagerly", with_gradients, with_gradients, DType::float32, Storage::spaced, 0);
  compare("eagerly", with_gradients, with_gradients, DType::float64, Storage::reversed_axes, 1);
  compare("eagerly", value, value, DType::bfloat16, Storage::dense, 2);
  const auto compiled = compile(with_gradients);
  compare("compiled", std::cref(compiled), with_gradients, DType::float32, Storage::dense, 3);
  compare("as a graph", std::cref(compiled), with_gradients, DType::float32, Storage::dense, 4);
}

}  // namespace

void compare_op_table(Comparison& comparison) {
  for (const OpCase& op : op_cases()) compare_case(comparison, op);
}

void compare_large_ops(Comparison& comparison) {
  for (const OpCase& op : large_op_cases()) compare_case(comparison, op);
}

void compare_random_numbers(Comparison& comparison) {
  // The first four must agree to the bit.
  const auto draws = [](const Rng& rng) {
    return Tensors{rng.uniform({1031}),
                   rng.uniform({7}, DType::float64),
                   rng.integers({601}, 1'000'003),
                   rng.split().uniform({5}),
                   rng.normal({1027}),
                   rng.normal({9}, DType::float64)};
  };
  comparison.of("random numbers", [&] {
    const Rng on_cpu(7);
    const Rng on_gpu(7, comparison.device());
    const auto compiled = compile([&] { return draws(on_gpu); });
    for (int call = 0; call < 4; ++call) {
      const Tensors actual = call == 0 ? draws(on_gpu) : compiled();
      const Tensors expected = draws(on_cpu);
      for (size_t i = 0; i < expected.size(); ++i)
        comparison.elements(actual[i], expected[i], i < 4 ? 0 : 1e-5);
    }
  });
}

}  // namespace tachy::check
