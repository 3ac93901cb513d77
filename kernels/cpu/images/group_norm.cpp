// Group norm and its gradient, in either layout and with the same bits. One pass takes sums for each channel,
// and a second scales the pixels while they are still in the cache.

#include <cmath>
#include <numeric>
#include <optional>

#include <tachy/core/ops/group_norm.h>
#include <tachy/core/ops/image_schema.h>
#include <tachy/kernels/cpu/images/activation.h>
#include <tachy/kernels/cpu/kernel.h>
#include <tachy/kernels/cpu/simd/norm.h>
#include <tachy/kernels/cpu/thread_pool.h>

namespace tachy::cpu {
namespace {

struct GroupNormPlan {
  int64_t images;
  int64_t channels;
  int64_t pixels;
  /// The channels of a group.
  int64_t width;
  double epsilon;
  bool is_channels_last;
  bool is_grad;
  size_t first_output;
  const NormKernels* kernels;
};

/// Normalises some adjacent groups of one image. Channels count from the first of those.
class GroupNormTask {
 public:
  /// A channel's result is `(x - mean) * scale + offset + grad * gain`.
  struct Factors {
    double mean;
    double scale;
    double offset;
    double gain;
  };
  /// The bytes of workspace for each channel of each image. All the sums come first.
  static constexpr size_t kBytesPerChannel =
      kPlaneSums * sizeof(double) + sizeof(Factors) + 5 * sizeof(float);

  GroupNormTask(const GroupNormPlan& plan, Operands x, void* workspace, int64_t image, int64_t first,
                int64_t count)
      : p_(plan),
        x_(x),
        start_(image * p_.channels * p_.pixels + position(first, 0)),
        weight_(x.at<float>(detail::kNormWeight) + first),
        bias_(x.at<float>(detail::kNormBias) + first) {
    const int64_t place = image * p_.channels + first;
    const int64_t all = p_.images * p_.channels;
    auto* const all_factors = reinterpret_cast<Factors*>(static_cast<double*>(workspace) + all * kPlaneSums);
    sums_ = static_cast<double*>(workspace) + place * kPlaneSums;
    exact_ = all_factors + place;
    centres_ = reinterpret_cast<float*>(all_factors + all) + 5 * place;
    rounded_ = {centres_ + count, centres_ + 2 * count, centres_ + 3 * count, centres_ + 4 * count};
    planes_ = {x.at<float>(detail::kNormX) + start_, nullptr, count, p_.pixels,
               p_.is_channels_last ? p_.channels : 0};
  }

  /// For a gradient, it leaves the image's share of the bias's in kGrads, and of the weight's in
  /// kGradsTimesDeviations.
  void run(const NormActivation* activation) {
    float* const out = x_.at<float>(p_.first_output) + start_;
    if (p_.is_grad && activation == nullptr) planes_.grad = x_.at<float>(p_.first_output - 1) + start_;
    measure();
    if (activation != nullptr) {
      activate(*activation);
      if (!p_.is_grad) return;
      // The activation's gradient waits in the output.
      planes_.grad = out;
      take_sums();
    }
    find_factors();
    scale(0, planes_.channels, 0, p_.pixels, out);
  }

 private:
  struct Moments {
    bool fits_float() const { return inverse > 0x1p-30 && inverse < 0x1p30; }

    /// The mean of the deviations.
    double offset;
    double variance;
    /// 1 / sqrt(variance + epsilon).
    double inverse;
  };

  /// Calls `visit` with the first channel of each group.
  template <class Visit>
  void for_each_group(const Visit& visit) const {
    for (int64_t group = 0; group < planes_.channels; group += p_.width) visit(group);
  }

  int64_t position(int64_t channel, int64_t pixel) const {
    return p_.is_channels_last ? pixel * p_.channels + channel : channel * p_.pixels + pixel;
  }
  double grad_at(int64_t at) const { return planes_.grad == nullptr ? 0 : planes_.grad[at]; }
  double& sum(int64_t channel, PlaneSum which) const { return sums_[channel * kPlaneSums + which]; }
  double share() const { return 1 / static_cast<double>(p_.width * p_.pixels); }

  Moments moments_of(int64_t group) const {
    double total = 0;
    double squares = 0;
    for (int64_t c = group; c < group + p_.width; ++c) {
      total += sum(c, kDeviations);
      squares += sum(c, kSquaredDeviations);
    }
    const double offset = total * share();
    const double variance = squares * share() - offset * offset;
    return {offset, variance, 1 / std::sqrt(variance + p_.epsilon)};
  }

  /// Takes the sums of the deviations from each group's first value. If that is an outlier, they would cancel
  /// the variance away, so they are taken again from the mean.
  void measure() {
    for_each_group(
        [&](int64_t group) { std::fill_n(centres_ + group, p_.width, planes_.x[position(group, 0)]); });
    take_sums();
    bool has_moved = false;
    for_each_group([&](int64_t group) {
      const Moments moments = moments_of(group);
      if (!(moments.offset * moments.offset > 16 * moments.variance)) return;
      std::fill_n(centres_ + group, p_.width, static_cast<float>(centres_[group] + moments.offset));
      has_moved = true;
    });
    if (has_moved) take_sums();
  }

  void take_sums() {
    p_.kernels->sum_planes(planes_, centres_, sums_);
    for_each_group([&](int64_t group) {
      if (moments_of(group).fits_float()) return;
      for (int64_t c = group; c < group + p_.width; ++c) sum_in_double(c);
    });
  }

  [[gnu::cold]] void sum_in_double(int64_t c) {
    std::fill_n(sums_ + c * kPlaneSums, kPlaneSums, 0);
    for (int64_t pixel = 0; pixel < p_.pixels; ++pixel) {
      const int64_t at = position(c, pixel);
      const double deviation = double{planes_.x[at]} - centres_[c];
      sum(c, kDeviations) += deviation;
      sum(c, kSquaredDeviations) += deviation * deviation;
      sum(c, kGrads) += grad_at(at);
      sum(c, kGradsTimesDeviations) += grad_at(at) * deviation;
    }
  }

  /// The rounded mean is NaN for a channel that needs float64.
  void find_factors() {
    const bool is_grad = planes_.grad != nullptr;
    all_fit_ = true;
    for_each_group([&](int64_t group) {
      const Moments moments = moments_of(group);
      const double inverse = moments.inverse;
      const double mean = centres_[group] + moments.offset;
      double shift = 0;
      double slope = 0;
      for (int64_t c = group; is_grad && c < group + p_.width; ++c) {
        double& of_weight = sum(c, kGradsTimesDeviations);
        of_weight = (of_weight - moments.offset * sum(c, kGrads)) * inverse;
        shift -= weight_[c] * sum(c, kGrads);
        slope -= weight_[c] * of_weight;
      }
      shift *= share() * inverse;
      slope *= share() * inverse * inverse;
      all_fit_ &= moments.fits_float();
      const float rounded_mean = moments.fits_float() ? static_cast<float>(mean) : NAN;
      for (int64_t c = group; c < group + p_.width; ++c) {
        const Factors& own = exact_[c] = is_grad ? Factors{mean, slope, shift, weight_[c] * inverse}
                                                 : Factors{mean, weight_[c] * inverse, bias_[c], 0};
        rounded_.means[c] = rounded_mean;
        rounded_.scales[c] = static_cast<float>(own.scale);
        rounded_.offsets[c] = static_cast<float>(own.offset + (rounded_mean - mean) * own.scale);
        rounded_.gains[c] = static_cast<float>(own.gain);
      }
    });
  }

  /// Writes the results of some channels of some pixels, the first of them at `out`. In NCHW, of all pixels.
  void scale(int64_t first, int64_t channels, int64_t pixel, int64_t pixels, float* out) const {
    const auto in_float = [&](int64_t c, int64_t count) {
      const int64_t at = position(c, pixel);
      p_.kernels->scale_planes(
          {planes_.x + at, planes_.grad == nullptr ? nullptr : planes_.grad + at, count, pixels,
           planes_.pixel_stride},
          {rounded_.means + c, rounded_.scales + c, rounded_.offsets + c, rounded_.gains + c},
          out + position(c - first, 0));
    };
    if (all_fit_) return in_float(first, channels);
    for (int64_t c = first; c < first + channels; ++c) {
      if (!std::isnan(rounded_.means[c])) {
        in_float(c, 1);
        continue;
      }
      const auto [mean, factor, offset, gain] = exact_[c];
      for (int64_t i = 0; i < pixels; ++i) {
        const int64_t at = position(c, pixel + i);
        out[position(c - first, i)] =
            static_cast<float>((planes_.x[at] - mean) * factor + offset + grad_at(at) * gain);
      }
    }
  }

  /// Writes the formula of the normalised image, whose channels are last. A piece is whole pixels, or part of
  /// one.
  void activate(const NormActivation& activation) {
    find_factors();
    const int64_t width = std::min(planes_.channels, NormActivation::kMostElements);
    const int64_t height = width == p_.channels ? NormActivation::kMostElements / width : 1;
    for (int64_t pixel = 0; pixel < p_.pixels; pixel += height) {
      for (int64_t c = 0; c < planes_.channels; c += width) {
        const int64_t pixels = std::min(height, p_.pixels - pixel);
        const int64_t channels = std::min(width, planes_.channels - c);
        // The formula is bound by arithmetic, so the next image can arrive meanwhile.
        const float* next = planes_.x + position(c, pixel + p_.pixels);
        for (int64_t i = 0; i < pixels * channels; i += kMaxLanes) __builtin_prefetch(next + i, 0, 1);
        activation.apply(x_, start_ + position(c, pixel), pixels * channels, x_.at<float>(p_.first_output),
                         [&](float* y) { scale(c, channels, pixel, pixels, y); });
      }
    }
  }

  const GroupNormPlan& p_;
  Operands x_;
  /// The position of the task's first element.
  int64_t start_;
  const float* weight_;
  const float* bias_;
  NormPlanes planes_{};
  double* sums_;
  /// The values from which the deviations in the sums are taken.
  float* centres_;
  Factors* exact_;
  PlaneFactors rounded_{};
  bool all_fit_ = true;
};

/// The channels of a task. They are whole groups, and if they are last, whole cache lines. An activation
/// needs long runs of them.
int64_t group_norm_channels_per_task(const GroupNormPlan& s, bool is_activated) {
  const int64_t enough =
      round_up(std::max<int64_t>(divide_up(1 << 14, s.pixels), is_activated ? 128 : 1), s.width);
  if (!s.is_channels_last) return std::min(enough, s.channels);
  const int64_t parts = divide_up(num_threads(), s.images);
  return std::min(round_up(std::max(enough, divide_up(s.channels, parts)), std::lcm(s.width, 16)),
                  s.channels);
}

KernelPtr bind_groups(const OpCall& call, const detail::GroupNormAttrs& attrs,
                      std::optional<NormActivation> formula) {
  const Layout& input = call.inputs[detail::kNormX];
  const GroupNormPlan s{.images = input.shape[0],
                        .channels = input.shape[1],
                        .pixels = input.numel() / input.shape[0] / input.shape[1],
                        .width = input.shape[1] / attrs.groups,
                        .epsilon = attrs.epsilon,
                        .is_channels_last = formula || detail::is_channels_last(input),
                        .is_grad = call.outputs.size() > 1,
                        .first_output = call.inputs.size(),
                        .kernels = &norm_kernels()};
  std::vector<Layout> wanted = operand_layouts(call);
  for (size_t i = 0; i < wanted.size(); ++i) {
    if (formula && i >= formula->first_operand() && i < s.first_output) continue;
    Layout& x = wanted[i];
    x = s.is_channels_last && x.rank() > 1 ? detail::channels_last(x.shape, x.dtype)
                                           : Layout::dense(x.shape, x.dtype);
  }
  const int64_t per_task = group_norm_channels_per_task(s, formula.has_value());
  const int64_t parts = divide_up(s.channels, per_task);
  auto run = [=, activation = std::move(formula)](Operands x, void* workspace) mutable {
    if (activation) activation->read_scalars(x);
    parallel_ranges(
        s.images * parts, divide_up(1 << 14, per_task * s.pixels), [&](int64_t begin, int64_t end) {
          for (int64_t i = begin; i < end; ++i) {
            const int64_t first = i % parts * per_task;
            GroupNormTask(s, x, workspace, i / parts, first, std::min(per_task, s.channels - first))
                .run(activation ? &*activation : nullptr);
          }
        });
    if (!s.is_grad) return;
    auto* const sums = static_cast<double*>(workspace);
    const int64_t each = s.channels * kPlaneSums;
    for (int64_t image = 1; image < s.images; ++image) {
      for (int64_t i = 0; i < each; ++i) sums[i] += sums[image * each + i];
    }
    for (int64_t c = 0; c < s.channels; ++c) {
      x.at<float>(s.first_output + 1)[c] = static_cast<float>(sums[c * kPlaneSums + kGradsTimesDeviations]);
      x.at<float>(s.first_output + 2)[c] = static_cast<float>(sums[c * kPlaneSums + kGrads]);
    }
  };
  return staged(call, wanted,
                make_kernel(s.images * s.channels * GroupNormTask::kBytesPerChannel, std::move(run)));
}

}  // namespace

// With few pixels, the sums for each channel would outweigh the image.
bool fits_group_norm_kernels(const OpCall& call) {
  const Layout& x = call.inputs[0];
  return x.dtype == DType::float32 && x.numel() > 0 && x.numel() >= 16 * x.shape[0] * x.shape[1];
}

KernelPtr bind_group_norm(const OpCall& call) {
  return bind_groups(call, call.attrs.as<detail::GroupNormAttrs>(), std::nullopt);
}

KernelPtr bind_activated_group_norm(const OpCall& call) {
  const auto& attrs = call.attrs.as<detail::ActivatedNormAttrs>();
  return bind_groups(call, {attrs.groups, attrs.norm.epsilon}, NormActivation(call));
}

KernelPtr bind_group_norm_grad(const OpCall& call) { return bind_group_norm(call); }
KernelPtr bind_activated_group_norm_grad(const OpCall& call) { return bind_activated_group_norm(call); }

}  // namespace tachy::cpu
