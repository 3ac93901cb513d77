// The direct algorithm for depthwise convolutions, and for others with small groups. Each lane of a vector is
// one channel of the result. The weights are transposed to [channel of the group, tap, channel of the
// result].

#include <tachy/kernels/cpu/images/depthwise.h>
#include <tachy/kernels/cpu/images/normaliser.h>
#include <tachy/kernels/cpu/images/window_tiles.h>
#include <tachy/kernels/cpu/pitch.h>

namespace tachy::cpu {
namespace {

using detail::ConvAttrs;
using detail::ConvPass;
using detail::ConvShapes;

SlidingWindow convolution_window(const ConvShapes& shapes, const ConvOptions& options) {
  SlidingWindow window{{shapes.weight[2], shapes.weight[3]},
                       options.stride,
                       options.padding,
                       options.dilation,
                       shapes.pass == ConvPass::input_grad,
                       shapes.weight[1],
                       shapes.weight[0] / options.groups};
  if (window.is_reversed) std::swap(window.group_sources, window.group_results);
  return window;
}

/// What the three passes share. `source` and `result` are the images that windows read and stand for.
struct Depthwise {
  Depthwise(const SlidingWindow& given, const Layout& source_layout, const Layout& result_layout)
      : window(given),
        source(source_layout),
        result(result_layout),
        tiles(window, source, result, {taps * pitch, window.size.width * pitch, pitch}) {}

  /// The transposed weights at `data`, and the user's, as tiles and planes of one row.
  PixelBox transposed(float* data) const {
    return {data, 1, window.group_sources * taps, channels, 0, pitch};
  }
  PixelBox planes(float* data) const {
    const int64_t count = window.group_sources * taps;
    return {data, 1, count, channels, count, 1, count};
  }

  void transpose_weights(float* weights, float* to) const {
    if (!window.is_reversed || window.group_sources * window.group_results == 1)
      return pixel_kernels().read(planes(weights), {}, transposed(to));
    // The gradient's weights are transposed within each group too.
    std::fill_n(to, weight_floats, 0);
    for (int64_t first = 0; first < channels; first += window.group_results) {
      for (int64_t r = 0; r < window.group_sources; ++r) {
        for (int64_t c = first; c < first + window.group_results; ++c) {
          for (int64_t tap = 0; tap < taps; ++tap) to[(r * taps + tap) * pitch + c] = *weights++;
        }
      }
    }
  }

  SlidingWindow window;
  Layout source;
  Layout result;
  int64_t taps = window.size.height * window.size.width;
  int64_t channels = result.shape[1];
  int64_t pitch = pitch_for(channels);
  int64_t weight_floats = window.group_sources * taps * pitch;
  WindowTiles tiles;
  int64_t per_thread = tiles.source_floats() + tiles.result_floats();
};

KernelPtr depthwise_images(Depthwise given, const ConvAttrs& attrs) {
  const size_t bytes = (given.weight_floats + given.tiles.threads() * given.per_thread) * sizeof(float);
  Normaliser<float> first{attrs.normalises_x ? given.source.shape[1] : 0, attrs.x_epsilon};
  Normaliser<float> last{attrs.normalises ? given.channels : 0, attrs.epsilon};
  auto run = [conv = std::move(given), attrs, first, last](Operands x, void* workspace) mutable {
    size_t next = 2;
    const auto norm_if = [&](bool is_fused, Normaliser<float>& normaliser) {
      return is_fused ? normaliser.prepare(x, std::exchange(next, next + 4)) : ChannelNorm<float>();
    };
    const ChannelNorm<float> source_norm = norm_if(attrs.normalises_x, first);
    const float* bias = attrs.bias ? x.at<float>(next++) : nullptr;
    float* addend = attrs.addend ? x.at<float>(next++) : nullptr;
    const ChannelNorm<float> norm = norm_if(attrs.normalises, last);
    auto* weights = static_cast<float*>(workspace);
    conv.transpose_weights(x.at<float>(1), weights);

    const WindowTiles& tiles = conv.tiles;
    tiles.for_each([&](int64_t thread, const WindowTiles::Tile& tile) {
      float* copy = weights + conv.weight_floats + thread * conv.per_thread;
      tiles.read(tile, conv.source, x.at<float>(0), copy, 0, source_norm);
      tiles.write(tile, conv.result, x.at<float>(next), copy + tiles.source_floats(), [&](const PixelBox& y) {
        tiles.for_each_phase(copy, y, [&](const WindowTiles::Phase& phase) {
          window_kernels().sums(phase.grid, weights + tile.channel, 1);
        });
        if (bias == nullptr && addend == nullptr && !norm && !attrs.relu) return;
        window_kernels().finish(
            y, {bias == nullptr ? nullptr : bias + tile.channel,
                addend == nullptr ? PixelBox() : WindowTiles::part_of(tile, conv.result, addend),
                norm.from_channel(tile.channel), attrs.relu});
      });
    });
  };
  return make_kernel(bytes, std::move(run), to_string(ConvAlgorithm::direct));
}

// The gradient is a few partial sums, each over its own areas. Their number depends only on the sizes.
KernelPtr depthwise_weight_grad(Depthwise given, const ConvAttrs& attrs) {
  const int64_t pixels = given.result.numel() / given.channels;
  const auto parts = static_cast<int64_t>(
      std::bit_floor<uint64_t>(std::clamp<int64_t>(std::min(pixels / 128, given.tiles.areas()), 1, 16)));
  const size_t bytes =
      (parts * given.weight_floats + given.tiles.threads() * given.per_thread) * sizeof(float);
  Normaliser<float> normaliser{attrs.normalises_x ? given.source.shape[1] : 0, attrs.x_epsilon};
  auto run = [conv = std::move(given), parts, normaliser](Operands x, void* workspace) mutable {
    const ChannelNorm<float> norm = normaliser.channels > 0 ? normaliser.prepare(x, 2) : ChannelNorm<float>();
    auto* const totals = static_cast<float*>(workspace);
    const WindowTiles& tiles = conv.tiles;
    tiles.share(parts * tiles.slabs(), [&](int64_t thread, int64_t task) {
      const int64_t part = task / tiles.slabs();
      float* copy = totals + parts * conv.weight_floats + thread * conv.per_thread;
      const int64_t begin = tiles.areas() * part / parts;
      for (int64_t area = begin; area < tiles.areas() * (part + 1) / parts; ++area) {
        const WindowTiles::Tile tile = tiles.tile(area, task % tiles.slabs());
        float* sums = totals + part * conv.weight_floats + tile.channel;
        for (int64_t at = 0; area == begin && at < conv.weight_floats; at += conv.pitch)
          std::fill_n(sums + at, round_up(tile.channels, kMaxLanes), 0);
        const PixelBox y = tiles.result_tile(tile, copy + tiles.source_floats());
        tiles.read(tile, conv.source, x.at<float>(0), copy, 0, norm);
        pixel_kernels().read(WindowTiles::part_of(tile, conv.result, x.at<float>(1)), {}, y);
        tiles.for_each_phase(
            copy, y, [&](const WindowTiles::Phase& phase) { window_kernels().products(phase.grid, sums); });
      }
    });
    for (int64_t part = 1; part < parts; ++part) {
      window_kernels().finish(conv.transposed(totals),
                              {nullptr, conv.transposed(totals + part * conv.weight_floats), {}, false});
    }
    pixel_kernels().write(conv.transposed(totals), conv.planes(x.at<float>(norm ? 6 : 2)));
  };
  return make_kernel(bytes, std::move(run), to_string(ConvAlgorithm::direct));
}

}  // namespace

bool suits_depthwise_kernels(const OpCall& call) {
  const ConvOptions& options = call.attrs.as<ConvAttrs>().options;
  if (options.groups == 1 || compute_type(call.outputs[0].dtype) != DType::float32) return false;
  const ConvShapes shapes(call);
  const SlidingWindow window = convolution_window(shapes, options);
  const int64_t group = std::max(window.group_sources, window.group_results);
  return (shapes.weight[1] == 1 || group <= std::max<int64_t>(simd_lanes() / 2, 4)) &&
         WindowTiles::fit(window, window.is_reversed ? shapes.x : shapes.y);
}

KernelPtr bind_depthwise(const OpCall& call) {
  const ConvShapes shapes(call);
  const auto& attrs = call.attrs.as<ConvAttrs>();
  const bool gives_weights = shapes.pass == ConvPass::weight_grad;
  const std::vector<Layout> given = operand_layouts(call);
  std::vector<Layout> wanted = image_layouts(call, DType::float32);
  const size_t result = gives_weights ? 1 : wanted.size() - 1;
  wanted[gives_weights ? wanted.size() - 1 : 1] = Layout::dense(shapes.weight, DType::float32);
  if (attrs.bias) {
    Layout& bias = wanted[attrs.normalises_x ? 6 : 2];
    bias = Layout::dense(bias.shape, DType::float32);
  }
  // A fused norm of the source, and a fused addition, need their images channels-last.
  if (!attrs.normalises_x) wanted[0] = tileable(given[0]);
  if (!attrs.addend) wanted[result] = tileable(given[result]);
  Depthwise conv(convolution_window(shapes, attrs.options), wanted[0], wanted[result]);
  return staged(call, wanted,
                (gives_weights ? depthwise_weight_grad : depthwise_images)(std::move(conv), attrs));
}

}  // namespace tachy::cpu
