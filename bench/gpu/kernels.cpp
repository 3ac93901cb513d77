// Convolutions and dense layers. Each result is checked before it is timed.

#include <fmt/core.h>

#include "bench.h"
#include "layers.h"

namespace tachy::bench {
namespace {

bool agrees(const Tensor& actual, const Tensor& expected, Precision precision) {
  return (norm(actual - expected) / norm(expected)).item<double>() <
         (precision == Precision::fp32 ? 1e-4 : 2e-2);
}

struct Setting {
  Precision precision;
  const char* layout;
  const char* algorithm;
};

constexpr Setting kSettings[] = {
    {Precision::fp32, "nchw", "implicit_gemm"},
    {Precision::fp32, "nchw", "winograd_fused"},
    {Precision::fp32, "nchw", "winograd_nonfused"},
    {Precision::fp32, "nchw", "fft"},
    {Precision::fp32, "nhwc", "auto"},
    {Precision::tf32, "nchw", "winograd_fused"},
    {Precision::tf32, "nchw", "winograd_nonfused"},
    {Precision::tf32, "nchw", "auto"},
    {Precision::tf32, "nhwc", "auto"},
    {Precision::bf16, "nchw", "auto"},
    {Precision::bf16, "nhwc", "auto"},
};

class Convolution {
 public:
  Convolution(const Layer& l, int64_t batch)
      : layer_(l),
        x_(rng_.normal({batch, l.inputs, l.side, l.side})),
        weight_(rng_.normal({l.outputs, l.inputs, l.kernel, l.kernel})),
        grad_output_(rng_.normal({batch, l.outputs, l.side / l.stride, l.side / l.stride})) {}

  /// A cell of the table. The time is the op's own, with its operands laid out as inside a network.
  std::string cell(int pass, const Setting& s) const {
    const Tensor expected = compile([&] { return result(pass, kSettings[0], x_, weight_, grad_output_); })();
    set_precision(s.precision);
    const auto stored = [&](const Tensor& t) {
      const Tensor typed = t.to(s.precision == Precision::bf16 ? DType::bfloat16 : DType::float32);
      return detach(s.layout == std::string("nchw")
                        ? typed
                        : permute(clone(permute(typed, {0, 2, 3, 1})), {0, 3, 1, 2}));
    };
    const auto function = [&, x = stored(x_), weight = stored(weight_), grad_output = stored(grad_output_)] {
      return result(pass, s, x, weight, grad_output);
    };
    std::string text;
    try {
      // The second call runs as a CUDA graph.
      const auto compiled = compile(function);
      bool is_right = true;
      for (int call = 0; call < 2; ++call) is_right &= agrees(compiled(), expected, s.precision);
      text = is_right ? timed([&] { return sum(function()); }) : "WRONG";
    } catch (const InputError&) {
      text = "does not fit";
    } catch (const Error& error) {
      text = error.what();
    }
    set_precision(Precision::fp32);
    return text;
  }

 private:
  Tensor result(int pass, const Setting& s, const Tensor& x, const Tensor& weight,
                const Tensor& grad_output) const {
    const Tensor y = conv2d(x, weight,
                            {.stride = layer_.stride,
                             .padding = layer_.kernel / 2,
                             .algorithms = parse_conv_algorithm(s.algorithm),
                             .layout = parse_image_layout(s.layout)});
    return pass == 0 ? y : vjp({y}, {grad_output}, {pass == 1 ? x : weight})[0];
  }

  /// The best of three calls in a row, since launch overhead is hidden for all but the first.
  static std::string timed(const std::function<Tensor()>& function) {
    const auto compiled = compile([&] { return function() + function() + function(); },
                                  {.profile = true, .disabled_passes = {"merge_repeats"}});
    for (int i = 0; i < 3; ++i) compiled();
    OpProfile best{.description = "", .seconds = 1e9};
    for (const OpProfile& op : compiled.profile()) {
      if (!op.layer.empty() && op.seconds < best.seconds) best = op;
    }
    return fmt::format("{} {:.3f} ms, {:.0f}", best.algorithm, best.seconds * 1e3,
                       best.flops / best.seconds / 1e12);
  }

  Layer layer_;
  Rng rng_{0, kGpu};
  Tensor x_, weight_, grad_output_;
};

}  // namespace

void time_convolutions(const Request& request) {
  std::vector<int64_t> widths;
  widths.reserve(request.workloads.size());
  for (const std::string& name : request.workloads) widths.push_back(network_named(name).width);
  fmt::print("Each cell has the algorithm that ran, its time, and TFLOP/s counted as if direct.\n\n");
  fmt::print("| layer | setting | forward | input grad | weight grad |\n| --- | --- | --- | --- | --- |\n");
  for (const Layer& l : layers(widths)) {
    const Convolution convolution(l, request.batch_size);
    for (const Setting& s : kSettings) {
      std::string row = fmt::format("| {}x{}x{}>{},k{},s{} | {} {} {} |", l.inputs, l.side, l.side, l.outputs,
                                    l.kernel, l.stride, to_string(s.precision), s.layout, s.algorithm);
      for (int pass = 0; pass < 3; ++pass) row += fmt::format(" {} |", convolution.cell(pass, s));
      fmt::print("{}\n", row);
    }
  }
}

void time_products(const Request& request) {
  constexpr int kLayers = 10;
  fmt::print(
      "A layer with its bias and ReLU, as one of ten in a graph: the method, its time, and TFLOP/s.\n\n");
  fmt::print("| batch | width | fp32 | tf32 | bf16 |\n| --- | --- | --- | --- | --- |\n");
  const int64_t large = 32 * request.batch_size;
  for (const auto& sizes :
       {std::pair<int64_t, int64_t>(100, 64), {256, 256}, {large / 4, large / 4}, {large, large}}) {
    const Rng rng(0, kGpu);
    const nn::Linear layer(sizes.second, sizes.second, rng, {.init = nn::Init::he});
    const Tensor x = rng.normal({sizes.first, sizes.second});
    const auto chain = [&](Tensor y) {
      for (int i = 0; i < kLayers; ++i) y = relu(layer(y));
      return y;
    };
    const Tensor expected = chain(x.to(DType::float64));
    const auto compiled = compile([&] { return chain(x); });
    std::string row = fmt::format("| {} | {} |", sizes.first, sizes.second);
    for (const Precision precision : {Precision::fp32, Precision::tf32, Precision::bf16}) {
      set_precision(precision);
      if (!agrees(compiled(), expected, precision)) {
        row += " WRONG |";
        continue;
      }
      const double ms = time_of([&] { compiled(); }, request.seconds / 4).median / kLayers;
      const OpProfile op = compiled.profile().front();
      row += fmt::format(" {} {:.1f} us, {:.1f} |", op.algorithm, 1e3 * ms, op.flops / ms / 1e9);
    }
    fmt::print("{}\n", row);
  }
}

}  // namespace tachy::bench
