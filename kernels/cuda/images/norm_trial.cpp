#include <algorithm>
#include <cmath>

#include <tachy/kernels/cuda/images/batch_norm.h>
#include <tachy/kernels/cuda/images/norm_trial.h>
#include <tachy/kernels/cuda/trial.h>

namespace tachy::cuda {
namespace {

/// A training step's batch norm in float64. Its images are the distinct ones, with their channels last.
struct Reference {
  Reference(const Layout& images, const detail::NormAttrs& attrs) {
    const int64_t batch = images.shape[0];
    const int64_t channels = images.shape[1];
    const int64_t image_size = images.numel() / batch;
    const int64_t size = distinct_images(batch) * image_size;
    const double count = static_cast<double>(images.numel()) / static_cast<double>(channels);
    // A mean far above the deviation shows a variance that is computed by cancellation.
    x = random_values(size, images.dtype, 0, images.dtype == DType::float32 ? 100 : 8);
    dy = random_values(size, images.dtype, 1);
    weight = random_values(channels, DType::float32, 2, 1.5);
    bias = random_values(channels, DType::float32, 3);
    y = dx = Values(size);
    mean = variance = dweight = dbias = Values(channels);
    const auto for_each = [&](const auto& visit) {
      for (int64_t i = 0; i < size; ++i)
        visit(i, i % channels, static_cast<double>(repeats_of_image(i / image_size, batch)));
    };
    const auto inverse = [&](int64_t c) { return 1 / std::sqrt(variance[c] + attrs.epsilon); };
    const auto unit = [&](int64_t i, int64_t c) { return (x[i] - mean[c]) * inverse(c); };
    for_each([&](int64_t i, int64_t c, double repeats) { mean[c] += repeats * x[i] / count; });
    for_each([&](int64_t i, int64_t c, double repeats) {
      variance[c] += repeats * (x[i] - mean[c]) * (x[i] - mean[c]) / count;
    });
    for_each([&](int64_t i, int64_t c, double repeats) {
      const double value = unit(i, c) * weight[c] + bias[c];
      // Rounding may tip a ReLU near zero either way, so no gradient arrives there.
      if (std::abs(value) < 0.05) dy[i] = 0;
      const bool is_cut = attrs.relu && value < 0;
      y[i] = is_cut ? 0 : value;
      dx[i] = is_cut ? 0 : dy[i];
      dbias[c] += repeats * dx[i];
      dweight[c] += repeats * dx[i] * unit(i, c);
    });
    for_each([&](int64_t i, int64_t c, double /*repeats*/) {
      dx[i] = (dx[i] - (dbias[c] + unit(i, c) * dweight[c]) / count) * inverse(c) * weight[c];
    });
  }

  Values x, weight, bias, dy;
  Values y, mean, variance, dx, dweight, dbias;
};

class NormTrial {
 public:
  NormTrial(Gpu& gpu, const Layout& images, const detail::NormAttrs& attrs, const NormCandidate& candidate)
      : gpu_(gpu), images_(images), attrs_(attrs), candidate_(candidate), expected_(images, attrs) {}

  bool agrees() const {
    run_candidate(x_);
    const double tolerance = images_.dtype == DType::bfloat16 ? 1e-2 : 1e-4;
    return std::max({y_.error(expected_.y, 1), dx_.error(expected_.dx, 1),
                     dweight_.error(expected_.dweight, 1), dbias_.error(expected_.dbias, 1)}) <= tolerance &&
           std::max(mean_.error(expected_.mean, 1), variance_.error(expected_.variance, 1)) <= 1e-4;
  }

  bool passes_nan_on() const {
    const TrialArray nans = images();
    run_candidate(nans);
    return std::isinf(y_.error({0}, 1));
  }

  bool is_faster() const {
    const detail::Attrs attrs = attrs_;
    const Layout& x = images_;
    const Layout v = Layout::dense({x.shape[1]}, DType::float32);
    const KernelPtr moments = bind_channel_moments(gpu_, {detail::ops::channel_moments, attrs, {x}, {v, v}});
    const KernelPtr forward = bind_batch_norm(gpu_, {detail::ops::norm, attrs, {x, v, v, v, v}, {x}});
    const KernelPtr backward =
        bind_batch_norm_grad(gpu_, {detail::ops::norm_grad, attrs, {x, v, v, v, v, x}, {x, v, v}});
    const auto workspace = scratch(
        gpu_, std::max({moments->workspace_bytes(), forward->workspace_bytes(), backward->workspace_bytes()}),
        0);
    const double own = seconds([&] {
      moments->run(addresses(x_, mean_, variance_).data(), workspace.get());
      forward->run(addresses(x_, weight_, bias_, mean_, variance_, y_).data(), workspace.get());
      backward->run(addresses(x_, weight_, bias_, mean_, variance_, dy_, dx_, dweight_, dbias_).data(),
                    workspace.get());
    });
    return seconds([&] { run_candidate(x_); }) < own;
  }

 private:
  static std::vector<void*> addresses(const auto&... arrays) { return {arrays.data()...}; }
  TrialArray images(const Values& pattern = {}) const {
    return {gpu_, images_.numel(), images_.dtype, pattern};
  }
  TrialArray vector(const Values& pattern = {}) const {
    return {gpu_, images_.shape[1], DType::float32, pattern};
  }

  void run_candidate(const TrialArray& x) const {
    auto* workspace = static_cast<std::byte*>(workspace_.data());
    candidate_.forward(addresses(x, weight_, bias_, y_, mean_, variance_, state_).data(), workspace);
    candidate_.backward(addresses(x, weight_, bias_, y_, mean_, state_, dy_, dx_, dweight_, dbias_).data(),
                        workspace);
  }

  double seconds(const std::function<void()>& enqueue) const {
    const KernelPtr kernel = make_kernel([&](void* const*, std::byte*) { enqueue(); });
    return seconds_of(gpu_, {kernel.get(), nullptr, nullptr}, INFINITY);
  }

  Gpu& gpu_;
  const Layout& images_;
  const detail::NormAttrs& attrs_;
  const NormCandidate& candidate_;
  Reference expected_;
  TrialArray x_ = images(expected_.x), dy_ = images(expected_.dy), y_ = images(), dx_ = images();
  TrialArray weight_ = vector(expected_.weight), bias_ = vector(expected_.bias);
  TrialArray mean_ = vector(), variance_ = vector(), dweight_ = vector(), dbias_ = vector();
  TrialArray state_{gpu_, static_cast<int64_t>(candidate_.state_bytes), DType::uint8};
  TrialArray workspace_{gpu_, static_cast<int64_t>(candidate_.workspace_bytes), DType::uint8};
};

}  // namespace

std::string objection_to_norm(Gpu& gpu, const Layout& x, const detail::NormAttrs& attrs,
                              const NormCandidate& candidate) {
  const NormTrial trial(gpu, x, attrs, candidate);
  if (!trial.agrees()) return "it disagrees with the CPU";
  if (!trial.passes_nan_on()) return "it hides NaN";
  return trial.is_faster() ? "" : "it is no faster than tachy's own";
}

}  // namespace tachy::cuda
