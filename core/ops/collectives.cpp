#include <tachy/core/autodiff.h>
#include <tachy/core/detail/ranks.h>
#include <tachy/core/ops.h>
#include <tachy/core/ops/internal.h>

namespace tachy {

using namespace detail;

namespace {

/// The size of one all-reduce: large enough to hide latency, and small enough to cost little memory.
constexpr int64_t kBucketElements = int64_t{1} << 22;

/// This rank's fraction of the batch.
struct RankWeight {
  double weight;
};

// A rank's gradients exclude its share of the batch, so the backward pass is the same weighted all-reduce.
Gradients mean_over_ranks_gradient(const GradContext& c) {
  return {weighted_over_ranks(c.grad(), c.attrs().as<RankWeight>().weight)};
}
const OpDef kMeanOverRanks{"mean_over_ranks", kCollective, mean_over_ranks_gradient};

}  // namespace

const OpDef detail::ops::sum_over_ranks{"sum_over_ranks", kCollective};

Tensor detail::weighted_over_ranks(const Tensor& x, double weight) {
  Tensor result = sum_over_ranks(x.to(std::max(x.dtype(), DType::float32)) * weight);
  result = detach(result.to(x.dtype()));
  note_history(kMeanOverRanks, {x}, RankWeight{weight}, {result});
  return result;
}

Tensor sum_over_ranks(const Tensor& x) {
  if (rank_count() == 1) return detach(x);
  const DType dtype = is_floating(x.dtype()) ? std::max(x.dtype(), DType::float32) : DType::int64;
  return apply(ops::sum_over_ranks, {detach(x).to(dtype)}, {}, x.shape(), dtype);
}

Tensor mean_over_ranks(const Tensor& x) {
  if (rank_count() == 1) return x;
  return weighted_over_ranks(is_floating(x.dtype()) ? x : x.to(DType::float32), weight_of_rank());
}

std::vector<Tensor> mean_over_ranks(const std::vector<Tensor>& tensors) {
  if (rank_count() == 1) return tensors;
  std::vector<Tensor> means;
  while (means.size() < tensors.size()) {
    const Tensor& first = tensors[means.size()];
    std::vector<Tensor> bucket;
    std::vector<int64_t> sizes;
    int64_t elements = 0;
    for (size_t i = means.size(); i < tensors.size(); ++i) {
      const Tensor& next = tensors[i];
      elements += next.numel();
      if (!bucket.empty() && (elements > kBucketElements || next.dtype() != first.dtype())) break;
      bucket.push_back(reshape(next, {next.numel()}));
      sizes.push_back(next.numel());
    }
    for (const Tensor& piece : split(mean_over_ranks(concatenate(bucket)), sizes, 0))
      means.push_back(reshape(piece, tensors[means.size()].shape()));
  }
  return means;
}

}  // namespace tachy
