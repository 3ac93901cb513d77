// Chooses a convolution's algorithm, and gives it its operands in the layouts of conv.h.

#include <cstring>

#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/selected_algorithms.h>
#include <tachy/core/detail/tensor_impl.h>
#include <tachy/core/precision.h>
#include <tachy/kernels/cpu/images/conv.h>

namespace tachy::cpu {
namespace {

using detail::ConvAttrs;

/// Times the pass with each of the candidates.
ConvAlgorithm fastest(const OpCall& call, const std::vector<ConvAlgorithm>& candidates) {
  std::vector<std::shared_ptr<detail::Storage>> memory;
  std::vector<void*> operands;
  for (const Layout& layout : operand_layouts(call)) {
    operands.push_back(memory.emplace_back(detail::Storage::allocate(layout.extent_bytes(), Device()))->data);
    // Ordinary numbers: untouched zeros would all map to one page, which stays in the cache.
    std::memset(operands.back(), 0x3C, layout.extent_bytes());
  }
  std::pair best(std::numeric_limits<double>::infinity(), candidates.front());
  for (const ConvAlgorithm algorithm : candidates) {
    ConvAttrs attrs = call.attrs.as<ConvAttrs>();
    attrs.options.algorithms = algorithm;
    const KernelPtr kernel = bind_conv2d({call.op, attrs, call.inputs, call.outputs});
    const auto workspace = detail::Storage::allocate(kernel->workspace_bytes(), Device());
    const detail::Step step{kernel.get(), operands.data(), workspace->data};
    // Take the fastest of four runs, but stop after two if this algorithm is far slower than the best.
    double shortest = std::numeric_limits<double>::infinity();
    for (int run = 0; run < 4 && (run < 2 || shortest < 1.3 * best.first); ++run) {
      double seconds = 0;
      detail::cpu_backend().run_timed({&step, 1}, {&seconds, 1});
      shortest = std::min(shortest, seconds);
    }
    best = std::min(best, {shortest, algorithm});
  }
  return best.second;
}

/// The algorithm that this thread has selected for the pass, at any batch size. The first call times them.
ConvAlgorithm tuned(const OpCall& call, const Conv& conv, const Shape& weight) {
  std::vector fitting{ConvAlgorithm::winograd, ConvAlgorithm::direct, ConvAlgorithm::gemm};
  std::erase_if(fitting, [&](ConvAlgorithm each) {
    return !detail::fits(each, conv.options, weight, call.outputs.front().dtype);
  });
  if (fitting.size() == 1) return fitting.front();
  const std::string key =
      fmt::format("{}:{}{}", to_string(conv.pass), detail::layer_name(call), conv.uses_bf16 ? ",bf16" : "");
  detail::SelectedAlgorithms& selected = detail::selected_algorithms();
  if (!selected.contains(key)) selected[key] = to_string(fastest(call, fitting));
  const ConvAlgorithm algorithm = parse_conv_algorithm(selected[key]);
  if (std::ranges::count(fitting, algorithm) == 0)
    detail::refuse("the stored algorithm {} does not fit the convolution {}", selected[key], key);
  return algorithm;
}

ConvAlgorithm choose(const OpCall& call, const Conv& conv, const Shape& weight, DType dtype) {
  const ConvAlgorithm wanted = named_for(conv.pass, conv.options.algorithms);
  if (wanted == ConvAlgorithm::tune) return tuned(call, conv, weight);
  if (wanted != ConvAlgorithm::automatic) return wanted;
  // Winograd's image transforms are amortised over the channels, and its weight transforms over the tiles.
  const bool is_large = std::min(conv.inputs, conv.outputs) >= 16 * conv.options.stride.height &&
                        std::min(conv.y.height, conv.y.width) >= 3 && conv.batch * conv.y_pixels() >= 256;
  if (is_large && detail::fits(ConvAlgorithm::winograd, conv.options, weight, dtype))
    return ConvAlgorithm::winograd;
  // With a dilation, most of the pixels that the direct algorithm copies would go unread.
  return dtype == DType::float32 && conv.options.dilation == 1 ? ConvAlgorithm::direct : ConvAlgorithm::gemm;
}

template <class T>
KernelPtr bind_method(const Conv& conv, const ConvAttrs& attrs, ConvAlgorithm algorithm,
                      std::shared_ptr<ConvMethod<T>> method) {
  Normaliser<T> first_normaliser{attrs.normalises_x ? conv.inputs : 0, attrs.x_epsilon};
  Normaliser<T> normaliser{attrs.normalises ? conv.outputs : 0, attrs.epsilon};
  const auto run = [=](Operands x, void* workspace) mutable {
    ConvOperands<T> operands{.first = x.at<T>(0),
                             .second = x.at<T>(1),
                             .channels = conv.pass == ConvPass::input_grad ? conv.inputs : conv.outputs,
                             .relu = attrs.relu};
    size_t next = 2;
    if (attrs.normalises_x) operands.first_norm = first_normaliser.prepare(x, std::exchange(next, next + 4));
    if (attrs.addend) operands.addend = x.at<T>(next++);
    if (attrs.normalises) operands.norm = normaliser.prepare(x, std::exchange(next, next + 4));
    operands.result = x.at<T>(next);
    method->run(operands, static_cast<T*>(workspace));
  };
  return make_kernel(method->workspace_size() * sizeof(T), run, to_string(algorithm));
}

}  // namespace

KernelPtr bind_conv2d(const OpCall& call) {
  const auto [pass, x, w, y] = detail::ConvShapes(call);
  const ConvAttrs attrs = call.attrs.as<ConvAttrs>();
  const Conv conv{pass,         attrs.options, x[0],
                  x[1],         y[1],          {w[2], w[3]},
                  {x[2], x[3]}, {y[2], y[3]},  current_precision() == Precision::bf16};
  const DType dtype = compute_type(call.outputs.front().dtype);
  if (conv.batch == 0) {  // only a weight's gradient has elements then
    return make_kernel([bytes = call.outputs.front().extent_bytes(), at = call.inputs.size()](Operands out) {
      std::fill_n(out.at<char>(at), bytes, 0);
    });
  }

  std::vector<Layout> wanted = image_layouts(call, dtype);
  const ConvAlgorithm algorithm = choose(call, conv, w, dtype);
  if (conv.uses_bf16 && algorithm != ConvAlgorithm::gemm && !detail::has_bfloat16_dot())
    detail::warn_once(
        fmt::format("this CPU has no bfloat16 dot product in {}, so bf16 is emulated, and slower than fp32",
                    instruction_set()));
  Layout& weights = pass == ConvPass::weight_grad ? wanted.back() : wanted[1];
  weights = Layout::dense(w, dtype);
  if (const int64_t tap = w[0] * w[1]; algorithm == ConvAlgorithm::gemm)
    weights.strides =
        pass == ConvPass::input_grad ? Shape(w[1], 1, w[3] * tap, tap) : Shape(1, w[0], w[3] * tap, tap);

  if (dtype == DType::float64)
    return staged(call, wanted, bind_method<double>(conv, attrs, algorithm, gemm_method<double>(conv)));
  const auto make = algorithm == ConvAlgorithm::winograd ? winograd_method
                    : algorithm == ConvAlgorithm::direct ? direct_method
                                                         : gemm_method<float>;
  return staged(call, wanted, bind_method<float>(conv, attrs, algorithm, make(conv)));
}

KernelPtr bind_conv2d_input_grad(const OpCall& call) { return bind_conv2d(call); }
KernelPtr bind_conv2d_weight_grad(const OpCall& call) { return bind_conv2d(call); }

}  // namespace tachy::cpu
