#include <fmt/core.h>

#include <tachy/check/comparison.h>
#include <tachy/check/op_inputs.h>
#include <tachy/core/autodiff.h>
#include <tachy/core/compile.h>
#include <tachy/core/image_ops.h>
#include <tachy/core/ops.h>
#include <tachy/core/precision.h>
#include <tachy/core/rng.h>

namespace tachy::check {
namespace {

/// Winograd, which a GPU may pick, and long sums take most of float32's.
double tolerance_of(DType dtype) {
  return dtype == DType::float64 ? 1e-11 : dtype == DType::float32 ? 1e-4 : 3e-2;
}

void compare_case(Comparison& comparison, const OpCase& op, bool with_bfloat16_gradients) {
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
    if (dtype == DType::bfloat16 && !can_run(comparison, Precision::bf16)) return;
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
  if (with_bfloat16_gradients)
    compare("compiled", std::cref(compiled), with_gradients, DType::bfloat16, Storage::dense, 5);
}

}  // namespace

void compare_op_table(Comparison& comparison) {
  for (const OpCase& op : op_cases()) compare_case(comparison, op, false);
}

void compare_large_ops(Comparison& comparison) {
  for (const OpCase& op : large_op_cases())
    compare_case(comparison, op, op.name.starts_with("conv2d") || op.name.starts_with("batch_norm"));
}

void compare_precisions(Comparison& comparison) {
  // Each layer's result and gradients, with no ReLU to tip.
  const auto passes = [](const Tensors& x) {
    const Tensor y = conv2d(x[0], x[1], {.padding = 1});
    const Tensor z = batch_norm(y, x[2], x[2], zeros_like(x[2]), ones_like(x[2]));
    const Tensor product = matmul(flatten(x[0], 1), transpose(flatten(x[3], 1)));
    Tensors results = grad(sum(z * x[3]) + sum(square(product)) / 1e3, x);
    results.insert(results.end(), {y.to(DType::float32), z.to(DType::float32), product});
    return results;
  };
  const OpCase layers{
      "", {{{8, 16, 8, 8}}, {{16, 16, 3, 3}, -0.2, 0.2}, {{16}}, {{8, 16, 8, 8}}}, nullptr, nullptr};
  for (const Precision precision : {Precision::tf32, Precision::bf16}) {
    if (!can_run(comparison, precision)) continue;
    comparison.of(fmt::format("a convolution, batch norm and product in {}", to_string(precision)), [&] {
      const auto compiled = compile(passes);
      for (uint64_t call = 0; call < 3; ++call) {
        set_precision(Precision::fp32);
        const Tensors expected = passes(tensors_of(layers, draw(layers, call), DType::float32));
        set_precision(precision);
        const Tensors x =
            tensors_of(layers, draw(layers, call), DType::float32, Storage::dense, comparison.device());
        const Tensors actual = call == 0 ? passes(x) : compiled(x);
        for (size_t i = 0; i < actual.size(); ++i)
          comparison.elements(actual[i], expected[i], precision == Precision::tf32 ? 5e-3 : 3e-2);
      }
    });
  }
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
