#include <algorithm>
#include <cmath>
#include <limits>
#include <span>

#include <tachy/core/autodiff.h>
#include <tachy/core/detail/fail.h>
#include <tachy/core/ops.h>
#include <tachy/core/ops/attention.h>

namespace tachy {

using namespace detail;

namespace {

/// The shape of `x` with other sizes for its last two axes.
Shape with_matrix_size(const Tensor& x, int64_t rows, int64_t columns) {
  Shape shape = x.shape();
  shape[-2] = rows;
  shape[-1] = columns;
  return shape;
}

/// Attention in simpler ops, with the whole matrix of weights.
class PlainAttention {
 public:
  /// `x` starts with q, k and v. bfloat16 is widened, since it would round the scores coarsely.
  PlainAttention(const std::vector<Tensor>& x, bool has_mask, bool causal)
      : dtype_(std::max(x[kQueries].dtype(), DType::float32)),
        scale_(1 / std::sqrt(std::max<int64_t>(x[kQueries].size(-1), 1))),
        q_(x[kQueries].to(dtype_) * scale_),
        k_(x[kKeys].to(dtype_)),
        v_(x[kValues].to(dtype_)),
        weights_(matmul(q_, transpose(k_))) {
    if (k_.size(-2) == 0) return;
    if (has_mask || causal) weights_ = weights_ + bias(has_mask ? x[kScoreMask] : Tensor(), causal);
    weights_ = softmax(weights_);
  }

  Tensor result() const { return of_seeing_queries(matmul(weights_, v_)); }

  /// The gradients of q, k, v and the scores, for each head.
  std::vector<Tensor> gradients(const Tensor& incoming) const {
    const Tensor g = of_seeing_queries(incoming.to(dtype_));
    const Tensor of_weights = matmul(g, transpose(v_));
    const Tensor of_scores = weights_ * (of_weights - sum(of_weights * weights_, -1, true));
    return {matmul(of_scores, k_) * scale_, matmul(transpose(of_scores), q_), matmul(transpose(weights_), g),
            of_scores};
  }

 private:
  Tensor bias(const Tensor& mask, bool causal) {
    constexpr double kMasked = -std::numeric_limits<double>::infinity();
    const bool is_additive = mask.defined() && is_floating(mask.dtype());
    Tensor added = is_additive ? mask.to(dtype_) : zeros({}, dtype_, q_.device());
    if (mask.defined() && !is_additive) added = where(mask, added, kMasked);
    if (causal) {
      const Tensor queries = unsqueeze(arange(q_.size(-2), DType::int64, q_.device()), 1);
      added = where(arange(k_.size(-2), DType::int64, q_.device()) <= queries, added, kMasked);
    }
    if (!mask.defined()) return added;
    // The softmax of a fully masked row is NaN. Such a row attends to every key, and its result is discarded.
    sees_nothing_ = max(detach(added), -1, true) == kMasked;
    return where(sees_nothing_, 0, added);
  }

  Tensor of_seeing_queries(const Tensor& rows) const {
    return sees_nothing_.defined() ? where(sees_nothing_, 0, rows) : rows;
  }

  DType dtype_;
  double scale_;
  Tensor q_;
  Tensor k_;
  Tensor v_;
  Tensor weights_;
  Tensor sees_nothing_;
};

std::vector<Tensor> decompose_attention(const std::vector<Tensor>& x, const OpCall& call) {
  const AttentionSizes sizes(call);
  return {PlainAttention(x, sizes.has_mask, sizes.causal).result(),
          zeros(call.outputs[1].shape, DType::float32, x[kQueries].device())};
}

std::vector<Tensor> decompose_attention_grad(const std::vector<Tensor>& x, const OpCall& call) {
  const AttentionSizes sizes(call);
  std::vector<Tensor> found = PlainAttention(x, sizes.has_mask, sizes.causal).gradients(x.back());
  found.pop_back();
  return found;
}

/// The gradient of an input that was broadcast to the shape of `gradient`.
Tensor summed_over_heads(const Tensor& gradient, const Layout& input) {
  Shape repeated;
  for (int axis = -gradient.rank(); axis < 0; ++axis) {
    if (axis < -input.rank() || input.shape[axis] != gradient.size(axis)) repeated.push_back(axis);
  }
  return reshape(repeated.rank() == 0 ? gradient : sum(gradient, repeated), input.shape).to(input.dtype);
}

Gradients attention_gradient(const GradContext& c) {
  std::vector<Tensor> inputs = c.inputs();
  const Tensor g = c.grad();
  Gradients found;
  if (inputs.size() > kScoreMask && c.needs(kScoreMask)) {
    // The gradient of the mask is that of the scores, which the kernels never hold.
    found = PlainAttention(inputs, true, c.attrs().as<AttentionAttrs>().causal).gradients(g);
  } else {
    const std::vector outputs = map_to_vector(std::span(inputs).first(kScoreMask), [&](const Tensor& x) {
      return Layout{x.dtype(), with_matrix_size(g, x.size(-2), x.size(-1)), {}};
    });
    inputs.insert(inputs.end(), {detach(c.output(0)), detach(c.output(1)), g});
    found = apply_many(ops::attention_grad, inputs, c.attrs(), outputs);
  }
  for (size_t i = 0; i < found.size(); ++i)
    found[i] = c.needs(i) ? summed_over_heads(found[i], c.input_layout(i)) : Tensor();
  return found;
}

/// Counts the products of the pairs that causality leaves. The gradient computes the scores again.
double attention_flops(const OpCall& call) {
  const AttentionSizes n(call);
  const auto side = static_cast<double>(std::min(n.queries, n.keys));
  const double pairs = n.causal ? side * (n.queries - (side - 1) / 2) : 1.0 * n.queries * n.keys;
  return 2 * pairs * n.heads * (n.is_grad ? 3 * n.key_size + 2 * n.value_size : n.key_size + n.value_size);
}

}  // namespace

const OpDef detail::ops::attention{"attention", kGradientNeedsKernel, attention_gradient, decompose_attention,
                                   attention_flops};
const OpDef detail::ops::attention_grad{"attention_grad", 0, nullptr, decompose_attention_grad,
                                        attention_flops};

AttentionSizes::AttentionSizes(const OpCall& call)
    : heads(1),
      queries(call.inputs[kQueries].shape[-2]),
      keys(call.inputs[kKeys].shape[-2]),
      key_size(call.inputs[kKeys].shape[-1]),
      value_size(call.inputs[kValues].shape[-1]),
      scale(static_cast<float>(1 / std::sqrt(std::max<int64_t>(key_size, 1)))),
      causal(call.attrs.as<AttentionAttrs>().causal),
      is_grad(&call.op == &ops::attention_grad) {
  has_mask = call.inputs.size() == (is_grad ? kQueriesGrad : kAttended);
  for (int axis = 0; axis + 2 < call.outputs[0].rank(); ++axis) heads *= call.outputs[0].shape[axis];
}

bool AttentionSizes::fit_kernels(const OpCall& call) {
  const AttentionSizes n(call);
  return call.inputs[kQueries].dtype != DType::float64 &&
         std::min({n.heads, n.queries, n.keys, n.key_size, n.value_size}) > 0;
}

int AttentionSizes::position(int operand) const {
  if ((operand == kScoreMask && !has_mask) || (operand > kScoreStatistics && !is_grad)) return -1;
  return operand > kScoreMask && !has_mask ? operand - 1 : operand;
}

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
  std::vector<Layout> outputs{{dtype, *scores, {}}, {DType::float32, *scores, {}}};
  outputs[0].shape[-1] = v.size(-1);
  outputs[1].shape[-1] = 2;
  return apply_many(ops::attention, inputs, AttentionAttrs{causal}, outputs).front();
}

}  // namespace tachy
