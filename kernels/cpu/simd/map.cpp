// Elementwise functions, and the Adam update.

#include <tachy/kernels/cpu/simd/map.h>

#define HWY_TARGET_INCLUDE "tachy/kernels/cpu/simd/map.cpp"
#include <hwy/foreach_target.h>
// Only after foreach_target.h:
#include <tachy/kernels/cpu/simd/math-inl.h>

HWY_BEFORE_NAMESPACE();
namespace tachy::cpu::HWY_NAMESPACE {
namespace {

using detail::Fn;

HWY_INLINE V one_if(Mask<Floats> condition) { return IfThenElseZero(condition, splat(1)); }

/// The vector form of kernels::interpolate().
HWY_INLINE V interpolate(V from, V to, V weight) {
  const V span = Sub(to, from);
  // The fast path, for weights below 0.5 as in a Polyak update. span - span is NaN unless span is finite.
  if (HWY_LIKELY(AllTrue(kFloats, Lt(Sub(span, span), Sub(splat(0.5F), weight)))))
    return Add(from, Mul(weight, span));
  const auto is_early = Lt(weight, splat(0.5F));
  const V end = IfThenElse(is_early, from, to);
  const V step = IfThenElse(is_early, weight, Sub(weight, splat(1)));
  const V usual = Add(end, Mul(step, span));
  const auto is_usual = Lt(Abs(span), splat(kInfinity));
  if (HWY_LIKELY(AllTrue(kFloats, is_usual))) return usual;
  const V mixed = Add(Mul(Sub(splat(1), weight), from), Mul(weight, to));
  return IfThenElse(is_usual, usual, IfThenElse(Eq(step, zero()), end, mixed));
}

template <Fn kFn>
HWY_INLINE V evaluate(V a, [[maybe_unused]] V b, [[maybe_unused]] V c) {
  if constexpr (kFn == Fn::neg) return Neg(a);
  if constexpr (kFn == Fn::abs) return Abs(a);
  if constexpr (kFn == Fn::sign) return IfThenElse(Gt(Abs(a), zero()), CopySignToAbs(splat(1), a), a);
  if constexpr (kFn == Fn::floor) return Floor(a);
  if constexpr (kFn == Fn::ceil) return Ceil(a);
  if constexpr (kFn == Fn::round) return Round(a);
  if constexpr (kFn == Fn::square) return Mul(a, a);
  if constexpr (kFn == Fn::sqrt) return Sqrt(a);
  if constexpr (kFn == Fn::exp) return exp(a);
  if constexpr (kFn == Fn::expm1) return expm1(a);
  if constexpr (kFn == Fn::log) return log(a);
  if constexpr (kFn == Fn::log1p) return log1p(a);
  if constexpr (kFn == Fn::tanh) return tanh(a);
  if constexpr (kFn == Fn::sigmoid) return sigmoid(a);
  if constexpr (kFn == Fn::softplus) return softplus(a);
  if constexpr (kFn == Fn::relu) return relu(a);
  if constexpr (kFn == Fn::add) return Add(a, b);
  if constexpr (kFn == Fn::sub) return Sub(a, b);
  if constexpr (kFn == Fn::mul) return Mul(a, b);
  if constexpr (kFn == Fn::div) return Div(a, b);
  if constexpr (kFn == Fn::minimum) return minimum(a, b);
  if constexpr (kFn == Fn::maximum) return maximum(a, b);
  if constexpr (kFn == Fn::equal) return one_if(Eq(a, b));
  if constexpr (kFn == Fn::not_equal) return one_if(Not(Eq(a, b)));
  if constexpr (kFn == Fn::less) return one_if(Lt(a, b));
  if constexpr (kFn == Fn::less_equal) return one_if(Le(a, b));
  if constexpr (kFn == Fn::share) return IfThenElse(Eq(a, b), splat(0.5F), one_if(Not(Gt(a, b))));
  if constexpr (kFn == Fn::relu_grad) return relu_grad(a, b);
  if constexpr (kFn == Fn::tanh_grad) return tanh_grad(a, b);
  if constexpr (kFn == Fn::where) return IfThenElse(Eq(a, zero()), c, b);
  if constexpr (kFn == Fn::clamp) return minimum(maximum(a, b), c);
  if constexpr (kFn == Fn::lerp) return interpolate(a, b, c);
  if constexpr (kFn == Fn::mul_or_zero) return mul_or_zero(a, b);
  if constexpr (kFn == Fn::rsqrt) return Div(splat(1), Sqrt(a));
  if constexpr (kFn == Fn::silu) return mul_or_zero(a, sigmoid(a));
  if constexpr (kFn == Fn::elu) return IfThenElse(Gt(a, zero()), a, expm1(a));
  if constexpr (kFn == Fn::leaky_relu) return IfThenElse(Gt(a, zero()), a, mul_or_zero(a, b));
  if constexpr (kFn == Fn::sigmoid_grad) return sigmoid_grad(a, b);
  if constexpr (kFn == Fn::silu_grad) return mul_or_zero(a, Add(sigmoid(b), sigmoid_grad(b, sigmoid(b))));
  if constexpr (kFn == Fn::clamp_grad) return IfThenElseZero(Eq(b, c), a);
  if constexpr (kFn == Fn::sub_or_zero) return IfThenZeroElse(And(Eq(a, b), Gt(a, zero())), Sub(a, b));
  return a;
}

// The last few elements take the same code as the rest, so no result depends on its position.
template <Fn kFn>
void map(const Stream<float>& first, const Stream<float>& second, const Stream<float>& third, float* out,
         int64_t count) {
  const Stream<float> a = first;
  const Stream<float> b = second;
  const Stream<float> c = third;
  int64_t i = 0;
#pragma GCC unroll 2
  for (; i + kLanes <= count; i += kLanes) {
    store(
        evaluate<kFn>(load(a.data + (i & a.mask)), load(b.data + (i & b.mask)), load(c.data + (i & c.mask))),
        out + i);
  }
  if (const int64_t n = count - i; n > 0) {
    store(evaluate<kFn>(load(a.data + (i & a.mask), n), load(b.data + (i & b.mask), n),
                        load(c.data + (i & c.mask), n)),
          out + i, n);
  }
}

template <Fn kFn>
constexpr MapFunction<float> vector_form() {
  const bool is_rounding = kFn == Fn::floor || kFn == Fn::ceil || kFn == Fn::round;
  const bool has_none = kFn == Fn::sin || kFn == Fn::cos || kFn == Fn::erf || kFn == Fn::pow ||
                        kFn == Fn::gelu || kFn == Fn::gelu_grad || kFn == Fn::floor_divide ||
                        kFn == Fn::remainder;
  return has_none || (is_rounding && kLanes == 1) ? nullptr : map<kFn>;
}

/// The usual case of AdamStep::update(), on vectors.
void adam(const kernels::AdamStep<float>& step, const float* gradient, float* weight, float* mean,
          float* square, int64_t count) {
  const V one_minus_beta1 = splat(step.one_minus_beta1);
  const V beta2 = splat(step.beta2);
  const V one_minus_beta2 = splat(step.one_minus_beta2);
  const V epsilon = splat(step.epsilon);
  const V step_size = splat(step.step_size);
  const V root_scale = splat(step.root_scale);
  const V gradient_decay = splat(step.gradient_decay);
  const V weight_scale = splat(step.weight_scale);
  const V min_square = splat(step.min_square);
  // Returns false, and writes nothing, if a second moment needs the scalar path.
  const auto update = [&](int64_t i, auto... part) HWY_ATTR {
    const V w = load(weight + i, part...);
    const V g = MulAdd(gradient_decay, w, load(gradient + i, part...));
    const V old_mean = load(mean + i, part...);
    const V old_square = load(square + i, part...);
    const V m = MulAdd(one_minus_beta1, Sub(g, old_mean), old_mean);
    const V v = MulAdd(Mul(one_minus_beta2, g), g, Mul(beta2, old_square));
    const auto fits = And(Lt(v, splat(kInfinity)), Or(Ge(v, min_square), Eq(m, zero())));
    if (HWY_UNLIKELY(!AllTrue(kFloats, And(fits, Ge(old_square, zero()))))) return false;
    store(m, mean + i, part...);
    store(v, square + i, part...);
    store(NegMulAdd(step_size, Div(m, MulAdd(Sqrt(v), root_scale, epsilon)), Mul(weight_scale, w)),
          weight + i, part...);
    return true;
  };
  for (int64_t i = 0; i < count;) {
    while (i + kLanes <= count && update(i)) i += kLanes;
    if (i == count || (i + kLanes > count && update(i, count - i))) return;
    for (const int64_t end = std::min(i + kLanes, count); i < end; ++i)
      step.update(gradient[i], weight[i], mean[i], square[i]);
  }
}

}  // namespace

#define TACHY_ENTRY(name, arity) vector_form<Fn::name>(),
const MapKernels kMapKernels{{TACHY_FUNCTIONS(TACHY_ENTRY)}, adam};
#undef TACHY_ENTRY

}  // namespace tachy::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
TACHY_DISPATCH(MapKernels, map_kernels, kMapKernels)
#endif
