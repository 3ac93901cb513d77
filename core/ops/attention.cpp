#include <algorithm>
#include <cmath>
#include <limits>

#include <tachy/core/autodiff.h>
#include <tachy/core/detail/fail.h>
#include <tachy/core/ops.h>
#include <tachy/core/ops/internal.h>

namespace tachy {

using namespace detail;

namespace {

/// attention reads q, k and v, of one type, and then any mask: bool or floating-point, with at least two
/// axes.
struct AttentionAttrs {
  bool operator==(const AttentionAttrs&) const = default;

  bool causal;
};

std::vector<Tensor> decompose_attention(const std::vector<Tensor>& x, const OpCall& call) {
  constexpr double kMasked = -std::numeric_limits<double>::infinity();
  const DType dtype = std::max(x[0].dtype(), DType::float32);  // bfloat16 would round the scores coarsely
  const Tensor q = x[0].to(dtype);
  const Tensor v = x[2].to(dtype);
  const double scale = 1 / std::sqrt(std::max<int64_t>(q.size(-1), 1));
  const Tensor scores = matmul(q * scale, transpose(x[1].to(dtype)));
  const bool is_causal = call.attrs.as<AttentionAttrs>().causal;
  const bool has_mask = x.size() > 3;
  if (v.size(-2) == 0) return {matmul(scores, v)};
  if (!is_causal && !has_mask) return {matmul(softmax(scores), v)};

  Tensor bias = has_mask && is_floating(x[3].dtype()) ? x[3].to(dtype) : zeros({}, dtype, q.device());
  if (has_mask && !is_floating(x[3].dtype())) bias = where(x[3], bias, kMasked);
  if (is_causal) {
    const Tensor queries = unsqueeze(arange(q.size(-2), DType::int64, q.device()), 1);
    bias = where(arange(v.size(-2), DType::int64, q.device()) <= queries, bias, kMasked);
  }
  if (!has_mask) return {matmul(softmax(scores + bias), v)};
  // The softmax of a fully masked row is NaN. Such a row attends to every key, and its result is discarded.
  const Tensor sees_nothing = max(detach(bias), -1, true) == kMasked;
  return {where(sees_nothing, 0, matmul(softmax(scores + where(sees_nothing, 0, bias)), v))};
}

constexpr OpDef kAttention{.name = "attention", .decomposition = decompose_attention};

/// The shape of `x` with other sizes for its last two axes.
Shape with_matrix_size(const Tensor& x, int64_t rows, int64_t columns) {
  Shape shape = x.shape();
  shape[-2] = rows;
  shape[-1] = columns;
  return shape;
}

}  // namespace

Tensor attention(const Tensor& q, const Tensor& k, const Tensor& v, bool causal, const Tensor& mask) {
  const auto refuse_shapes = [&](std::string_view rule) {
    refuse("attention: {}: q {}, k {} and v {}", rule, to_string(q.shape()), to_string(k.shape()),
           to_string(v.shape()));
  };
  if (std::min({q.rank(), k.rank(), v.rank()}) < 2) refuse_shapes("each needs [..., length, size]");
  if (q.size(-1) != k.size(-1)) refuse_shapes("queries and keys differ in size");
  if (k.size(-2) != v.size(-2)) refuse_shapes("keys and values differ in length");
  std::optional<Shape> scores = Shape();
  for (const Tensor* x : {&q, &k, &v}) {
    scores = common_shape(*scores, with_matrix_size(*x, q.size(-2), k.size(-2)));
    if (!scores) refuse_shapes("batch sizes and heads do not broadcast");
  }
  DType dtype = std::max({q.dtype(), k.dtype(), v.dtype()});
  if (!is_floating(dtype)) dtype = DType::float32;

  std::vector<Tensor> inputs{q.to(dtype), k.to(dtype), v.to(dtype)};
  if (mask.defined()) {
    if (mask.dtype() != DType::boolean && !is_floating(mask.dtype()))
      refuse("attention: the mask must be bool or floating-point, not {}", to_string(mask.dtype()));
    if (common_shape(*scores, mask.shape()) != scores) {
      refuse("attention: the mask does not broadcast to [..., queries, keys]: {} and {}",
             to_string(mask.shape()), to_string(*scores));
    }
    inputs.push_back(mask.rank() < 2 ? reshape(mask, {1, mask.numel()}) : mask);
  }
  Shape shape = *scores;
  shape[-1] = v.size(-1);
  return apply(kAttention, inputs, AttentionAttrs{causal}, shape, dtype);
}

}  // namespace tachy
