// Group norm and its gradient, in either layout and with the same bits. One pass takes sums for each channel,
// and a second scales the pixels while they are still in the cache.

#include <cmath>
#include <numeric>

#include <tachy/core/ops/group_norm.h>
#include <tachy/core/ops/image_schema.h>
#include <tachy/kernels/cpu/kernel.h>
#include <tachy/kernels/cpu/simd/norm.h>
#include <tachy/kernels/cpu/thread_pool.h>

namespace tachy::cpu {
namespace {

struct GroupNormSizes {
  int64_t images;
  int64_t channels;
  int64_t pixels;
  /// The channels of a group.
  int64_t width;
  double epsilon;
  bool is_channels_last;
  bool is_grad;
};

/// Normalises some adjacent groups of one image. Channels count from the first of those.
class GroupNormTask {
 public:
  /// The bytes of workspace for each channel of each image. All the sums come first.
  static constexpr size_t kBytesPerChannel = kPlaneSums * sizeof(double) + 4 * sizeof(float);

  GroupNormTask(const GroupNormSizes& sizes, Operands x, void* workspace, int64_t image, int64_t first,
                int64_t count)
      : s_(sizes), weight_(x.at<float>(1) + first), bias_(x.at<float>(2) + first) {
    const int64_t start = image * s_.channels * s_.pixels + position(first, 0);
    const int64_t place = image * s_.channels + first;
    auto* const all_sums = static_cast<double*>(workspace);
    sums_ = all_sums + place * kPlaneSums;
    centres_ = reinterpret_cast<float*>(all_sums + s_.images * s_.channels * kPlaneSums) + 4 * place;
    factors_ = {centres_ + count, centres_ + 2 * count, centres_ + 3 * count};
    planes_ = {x.at<float>(0) + start,
               s_.is_grad ? x.at<float>(3) + start : nullptr,
               count,
               s_.pixels,
               s_.is_channels_last ? s_.channels : 0,
               centres_};
    out_ = x.at<float>(s_.is_grad ? 4 : 3) + start;
  }

  /// For a gradient, it leaves the image's share of the bias's in kGrads, and of the weight's in
  /// kGradsTimesDeviations.
  void run(const NormKernels& kernels) {
    for_each_group([&](int64_t group) { set_centre(group, planes_.x[position(group, 0)]); });
    kernels.sum_planes(planes_, sums_);
    // Deviations from an outlier would cancel the variance away, so such a group is summed again.
    bool has_moved = false;
    for_each_group([&](int64_t group) {
      const Moments moments = moments_of(group);
      if (!(moments.offset * moments.offset > 16 * moments.variance)) return;
      set_centre(group, static_cast<float>(centres_[group] + moments.offset));
      has_moved = true;
    });
    if (has_moved) kernels.sum_planes(planes_, sums_);

    for_each_group([&](int64_t group) {
      const Moments moments = moments_of(group);
      const double mean = centres_[group] + moments.offset;
      set_centre(group, static_cast<float>(mean));
      with_factors(group, moments, [&](int64_t c, double scale, double offset, double gain) {
        factors_.scales[c] = static_cast<float>(scale);
        factors_.offsets[c] = static_cast<float>(offset + (centres_[c] - mean) * scale);
        factors_.gains[c] = static_cast<float>(gain);
      });
    });
    kernels.scale_planes(planes_, factors_, out_);
    for_each_group([&](int64_t group) {
      const double inverse = moments_of(group).inverse;
      if (!(inverse > 0x1p-30 && inverse < 0x1p30)) run_in_double(group);
    });
  }

 private:
  struct Moments {
    /// The mean of the deviations.
    double offset;
    double variance;
    /// 1 / sqrt(variance + epsilon).
    double inverse;
  };

  /// Calls `visit` with the first channel of each group.
  template <class Visit>
  void for_each_group(const Visit& visit) const {
    for (int64_t group = 0; group < planes_.channels; group += s_.width) visit(group);
  }

  int64_t position(int64_t channel, int64_t pixel) const {
    return s_.is_channels_last ? pixel * s_.channels + channel : channel * s_.pixels + pixel;
  }
  double& sum(int64_t channel, PlaneSum which) const { return sums_[channel * kPlaneSums + which]; }
  double share() const { return 1 / static_cast<double>(s_.width * s_.pixels); }
  void set_centre(int64_t group, float centre) { std::fill_n(centres_ + group, s_.width, centre); }

  Moments moments_of(int64_t group) const {
    double total = 0;
    double squares = 0;
    for (int64_t c = group; c < group + s_.width; ++c) {
      total += sum(c, kDeviations);
      squares += sum(c, kSquaredDeviations);
    }
    const double offset = total * share();
    const double variance = squares * share() - offset * offset;
    return {offset, variance, 1 / std::sqrt(variance + s_.epsilon)};
  }

  /// Calls `use(channel, scale, offset, gain)` with the PlaneFactors for deviations from the group's mean.
  template <class Use>
  void with_factors(int64_t group, const Moments& moments, const Use& use) {
    const double inverse = moments.inverse;
    double shift = 0;
    double slope = 0;
    for (int64_t c = group; s_.is_grad && c < group + s_.width; ++c) {
      double& of_weight = sum(c, kGradsTimesDeviations);
      of_weight = (of_weight - moments.offset * sum(c, kGrads)) * inverse;
      shift -= weight_[c] * sum(c, kGrads);
      slope -= weight_[c] * of_weight;
    }
    shift *= share() * inverse;
    slope *= share() * inverse * inverse;
    for (int64_t c = group; c < group + s_.width; ++c)
      s_.is_grad ? use(c, slope, shift, weight_[c] * inverse) : use(c, weight_[c] * inverse, bias_[c], 0);
  }

  /// Starts again, for the rare group whose squares or factors do not fit float32.
  [[gnu::cold]] void run_in_double(int64_t group) {
    const auto grad = [&](int64_t at) { return s_.is_grad ? double{planes_.grad[at]} : 0; };
    const double centre = planes_.x[position(group, 0)];
    for (int64_t c = group; c < group + s_.width; ++c) {
      std::fill_n(sums_ + c * kPlaneSums, kPlaneSums, 0);
      for (int64_t pixel = 0; pixel < s_.pixels; ++pixel) {
        const int64_t at = position(c, pixel);
        const double deviation = planes_.x[at] - centre;
        sum(c, kDeviations) += deviation;
        sum(c, kSquaredDeviations) += deviation * deviation;
        sum(c, kGrads) += grad(at);
        sum(c, kGradsTimesDeviations) += grad(at) * deviation;
      }
    }
    const Moments moments = moments_of(group);
    with_factors(group, moments, [&](int64_t c, double scale, double offset, double gain) {
      for (int64_t pixel = 0; pixel < s_.pixels; ++pixel) {
        const int64_t at = position(c, pixel);
        out_[at] =
            static_cast<float>((planes_.x[at] - centre - moments.offset) * scale + offset + grad(at) * gain);
      }
    });
  }

  GroupNormSizes s_;
  const float* weight_;
  const float* bias_;
  NormPlanes planes_{};
  double* sums_;
  float* centres_;
  PlaneFactors factors_{};
  float* out_;
};

/// The channels of a task. They are whole groups, and if they are last, whole cache lines.
int64_t group_norm_channels_per_task(const GroupNormSizes& s) {
  const int64_t enough = round_up(divide_up(1 << 14, s.pixels), s.width);
  if (!s.is_channels_last) return std::min(enough, s.channels);
  const int64_t parts = divide_up(num_threads(), s.images);
  return std::min(round_up(std::max(enough, divide_up(s.channels, parts)), std::lcm(s.width, 16)),
                  s.channels);
}

}  // namespace

// With few pixels, the sums for each channel would outweigh the image.
bool fits_group_norm_kernels(const OpCall& call) {
  const Layout& x = call.inputs[0];
  return x.dtype == DType::float32 && x.numel() > 0 && x.numel() >= 16 * x.shape[0] * x.shape[1];
}

KernelPtr bind_group_norm(const OpCall& call) {
  const Layout& input = call.inputs[0];
  const auto [groups, epsilon] = call.attrs.as<detail::GroupNormAttrs>();
  const GroupNormSizes s{input.shape[0],
                         input.shape[1],
                         input.numel() / input.shape[0] / input.shape[1],
                         input.shape[1] / groups,
                         epsilon,
                         detail::is_channels_last(input),
                         &call.op == &detail::ops::group_norm_grad};
  const int64_t per_task = group_norm_channels_per_task(s);
  const int64_t parts = divide_up(s.channels, per_task);
  const auto run = [=, &kernels = norm_kernels()](Operands x, void* workspace) {
    parallel_ranges(
        s.images * parts, divide_up(1 << 14, per_task * s.pixels), [&](int64_t begin, int64_t end) {
          for (int64_t i = begin; i < end; ++i) {
            const int64_t first = i % parts * per_task;
            GroupNormTask(s, x, workspace, i / parts, first, std::min(per_task, s.channels - first))
                .run(kernels);
          }
        });
    if (!s.is_grad) return;
    auto* const sums = static_cast<double*>(workspace);
    const int64_t each = s.channels * kPlaneSums;
    for (int64_t image = 1; image < s.images; ++image) {
      for (int64_t i = 0; i < each; ++i) sums[i] += sums[image * each + i];
    }
    for (int64_t c = 0; c < s.channels; ++c) {
      x.at<float>(5)[c] = static_cast<float>(sums[c * kPlaneSums + kGradsTimesDeviations]);
      x.at<float>(6)[c] = static_cast<float>(sums[c * kPlaneSums + kGrads]);
    }
  };
  std::vector<Layout> wanted = operand_layouts(call);
  for (Layout& layout : wanted) {
    layout = s.is_channels_last && layout.rank() > 1 ? detail::channels_last(layout.shape, layout.dtype)
                                                     : Layout::dense(layout.shape, layout.dtype);
  }
  return staged(call, wanted, make_kernel(s.images * s.channels * GroupNormTask::kBytesPerChannel, run));
}

KernelPtr bind_group_norm_grad(const OpCall& call) { return bind_group_norm(call); }

}  // namespace tachy::cpu
