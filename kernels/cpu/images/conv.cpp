// Chooses a convolution's algorithm, and gives it its operands in the layouts of conv.h.

#include <cstring>

#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/selected_algorithms.h>
#include <tachy/core/detail/tensor_impl.h>
#include <tachy/core/precision.h>
#include <tachy/kernels/cpu/images/conv.h>
#include <tachy/kernels/cpu/images/depthwise.h>
#include <tachy/kernels/cpu/images/packed_conv.h>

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
  if (suits_depthwise_kernels(call)) return ConvAlgorithm::direct;
  // Winograd's image transforms are amortised over the channels, and its weight transforms over the tiles.
  // With a stride it saves less, so the tiles must be many and nearly full.
  const int64_t channels = std::min(conv.inputs, conv.outputs);
  const int64_t pixels = conv.batch * conv.y_pixels();
  const bool fills_tiles = 5 * conv.y_pixels() >= 4 * round_up(conv.y.height, 4) * round_up(conv.y.width, 4);
  const bool is_large = conv.options.stride == 1 ? channels >= 16 && pixels >= (channels >= 128 ? 128 : 256)
                                                 : channels >= 32 && pixels >= 1024 && fills_tiles;
  if (is_large && std::min(conv.y.height, conv.y.width) >= 3 &&
      detail::fits(ConvAlgorithm::winograd, conv.options, weight, dtype))
    return ConvAlgorithm::winograd;
  // With a large dilation, most of the pixels that the direct algorithm copies would go unread.
  const bool is_sparse = (conv.options.dilation.height - 1) * (conv.kernel.height - 1) > 16 ||
                         (conv.options.dilation.width - 1) * (conv.kernel.width - 1) > 1024;
  // The gradient of a few channels fills the vectors only if its taps count as channels too.
  const bool is_thin =
      conv.pass == ConvPass::input_grad && conv.inputs <= 4 && conv.group_outputs() >= 16 && conv.taps() >= 4;
  return dtype == DType::float32 && !is_sparse && !is_thin ? ConvAlgorithm::direct : ConvAlgorithm::gemm;
}

Conv conv_of(const OpCall& call) {
  const auto [pass, x, w, y] = detail::ConvShapes(call);
  const auto& attrs = call.attrs.as<ConvAttrs>();
  return {.pass = pass,
          .options = attrs.options,
          .batch = x[0],
          .inputs = x[1],
          .outputs = y[1],
          .kernel = {w[2], w[3]},
          .x = {x[2], x[3]},
          .y = {y[2], y[3]},
          .uses_bf16 = current_precision() == Precision::bf16,
          .normalises_x = attrs.normalises_x,
          .is_packed = attrs.packed};
}

/// Lets the direct algorithm take x and y as they are, if they are planar and it can.
void keep_planar_images(const OpCall& call, Conv& conv, std::vector<Layout>& wanted) {
  const auto& attrs = call.attrs.as<ConvAttrs>();
  const std::vector<Layout> given = operand_layouts(call);
  const auto keeps = [&](size_t i) {
    const Layout planar = Layout::dense(given[i].shape, DType::float32);
    if (same_places(given[i], wanted[i]) || !same_places(given[i], planar)) return false;
    wanted[i] = planar;
    return true;
  };
  const bool skips_pixels =
      conv.pass != ConvPass::input_grad && conv.kernel.width == 1 && conv.options.stride.width > 1;
  const bool first = !attrs.normalises_x && !skips_pixels && keeps(0);
  const bool other = conv.pass == ConvPass::weight_grad
                         ? keeps(1)
                         : !attrs.addend && !attrs.relu_grad && keeps(call.inputs.size());
  conv.has_planar_x = conv.pass == ConvPass::input_grad ? other : first;
  conv.has_planar_y = conv.pass == ConvPass::input_grad ? first : other;
}

std::unique_ptr<ConvMethod<float>> method_of(ConvAlgorithm algorithm, const Conv& conv) {
  return algorithm == ConvAlgorithm::winograd ? winograd_method(conv)
         : algorithm == ConvAlgorithm::direct ? direct_method(conv)
                                              : gemm_method<float>(conv);
}

template <class T>
KernelPtr bind_method(const Conv& conv, const ConvAttrs& attrs, ConvAlgorithm algorithm,
                      std::shared_ptr<ConvMethod<T>> method) {
  Normaliser<T> first_normaliser{attrs.normalises_x ? conv.inputs : 0, attrs.x_epsilon};
  const int64_t channels = conv.pass == ConvPass::input_grad ? conv.inputs : conv.outputs;
  Normaliser<T> normaliser{attrs.normalises ? channels : 0, attrs.epsilon};
  const auto run = [=](Operands x, void* workspace) mutable {
    ConvOperands<T> operands{
        .first = x.at<T>(0), .second = x.at<T>(1), .channels = channels, .relu = attrs.relu};
    size_t next = 2;
    if (attrs.normalises_x) operands.first_norm = first_normaliser.prepare(x, std::exchange(next, next + 4));
    if (attrs.bias) operands.bias = x.at<T>(next++);
    if (attrs.addend) operands.addend = x.at<T>(next++);
    if (attrs.normalises) operands.norm = normaliser.prepare(x, std::exchange(next, next + 4));
    if (attrs.relu_grad) operands.gate = x.at<T>(next++);
    if (attrs.packed) operands.packed = x.at<T>(next++);
    operands.result = x.at<T>(next);
    method->run(operands, static_cast<T*>(workspace));
  };
  return make_kernel(method->workspace_size() * sizeof(T), run, to_string(algorithm));
}

}  // namespace

KernelPtr bind_conv2d(const OpCall& call) {
  const Shape w = detail::ConvShapes(call).weight;
  const ConvAttrs attrs = call.attrs.as<ConvAttrs>();
  Conv conv = conv_of(call);
  const DType dtype = compute_type(call.outputs.front().dtype);
  if (conv.batch == 0) {  // only a weight's gradient has elements then
    return make_kernel([bytes = call.outputs.front().extent_bytes(), at = call.inputs.size()](Operands out) {
      std::fill_n(out.at<char>(at), bytes, 0);
    });
  }

  std::vector<Layout> wanted = image_layouts(call, dtype);
  const ConvAlgorithm algorithm = choose(call, conv, w, dtype);
  if (algorithm == ConvAlgorithm::direct && suits_depthwise_kernels(call)) return bind_depthwise(call);
  if (conv.uses_bf16 && algorithm != ConvAlgorithm::gemm && !detail::has_bfloat16_dot())
    detail::warn_once(
        fmt::format("this CPU has no bfloat16 dot product in {}, so bf16 is emulated, and slower than fp32",
                    instruction_set()));
  if (attrs.bias) wanted[attrs.normalises_x ? 6 : 2].dtype = dtype;
  if (attrs.packed) wanted[call.inputs.size() - 1].dtype = dtype;
  if (algorithm == ConvAlgorithm::direct) keep_planar_images(call, conv, wanted);
  Layout& weights = conv.pass == ConvPass::weight_grad ? wanted.back() : wanted[1];
  weights = Layout::dense(w, dtype);
  if (const int64_t tap = w[0] * w[1]; algorithm == ConvAlgorithm::gemm) {
    weights.strides = conv.pass == ConvPass::input_grad ? detail::channels_last(w, dtype).strides
                                                        : Shape(1, w[0], w[3] * tap, tap);
  }

  if (dtype == DType::float64)
    return staged(call, wanted, bind_method<double>(conv, attrs, algorithm, gemm_method<double>(conv)));
  return staged(call, wanted, bind_method<float>(conv, attrs, algorithm, method_of(algorithm, conv)));
}

PackedConv packed_form(const OpCall& call) {
  const Conv conv = conv_of(call);
  const ConvAlgorithm algorithm = choose(call, conv, call.inputs[1].shape, DType::float32);
  const auto method = method_of(algorithm, conv);
  return {conv, algorithm, method->packed_size(), method->packed_order()};
}

KernelPtr bind_pack_conv2d(const OpCall& call) {
  const auto& packed = call.attrs.as<PackedConv>();
  return staged_dense(call, make_kernel([method = method_of(packed.algorithm, packed.conv)](Operands x) {
                        method->pack(x.at<float>(0), x.at<float>(1));
                      }));
}

KernelPtr bind_conv2d_input_grad(const OpCall& call) { return bind_conv2d(call); }
KernelPtr bind_conv2d_weight_grad(const OpCall& call) { return bind_conv2d(call); }

}  // namespace tachy::cpu
