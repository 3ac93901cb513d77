// Elementwise functions, and the Adam update.

#include <tachy/kernels/common/scalar_functions.h>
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

// These need exact products. Without a fused multiply-add they are left to the C library.
#if HWY_NATIVE_FMA

template <Fn kFn, class X>
HWY_NOINLINE X by_scalars(X a, X b) {
  constexpr DFromV<X> kTag;
  TFromV<X> first[MaxLanes(kTag)];
  TFromV<X> second[MaxLanes(kTag)];
  StoreU(a, kTag, first);
  StoreU(b, kTag, second);
  for (size_t i = 0; i < MaxLanes(kTag); ++i)
    first[i] = kernels::evaluate<kFn>(first[i], second[i], second[i]);
  return LoadU(kTag, first);
}

/// `result`, with the scalar form's in the lanes whose arguments the vector form does not cover.
template <Fn kFn, class X, class Lanes>
HWY_INLINE X completed(X result, Lanes is_covered, X a, X b) {
  if (HWY_LIKELY(AllTrue(Real<X>::kTag, is_covered))) return result;
  return IfThenElse(is_covered, result, by_scalars<kFn>(a, b));
}

template <Fn kFn, class X>
HWY_INLINE X sin_or_cos(X x) {
  using R = Real<X>;
  // |x| is n * pi + r, with r within pi / 2 of 0. For the cosine, n lies halfway between two integers.
  const X a = Abs(x);
  const X half = constant<X>(0.5);
  const X rounder = constant<X>(R::kRounder);
  const X inverse = constant<X>(std::numbers::inv_pi);
  const X shifted = kFn == Fn::sin ? MulAdd(a, inverse, rounder) : Add(MulAdd(a, inverse, half), rounder);
  const X n = kFn == Fn::sin ? Sub(shifted, rounder) : Sub(Sub(shifted, rounder), half);
  X r = NegMulAdd(n, constant<X>(std::numbers::pi), a);
  r = NegMulAdd(n, constant<X>(R::kIsFloat ? -0x1.777a5cp-24 : 0x1.1a62633145c07p-53), r);
  r = NegMulAdd(n, constant<X>(R::kIsFloat ? -0x1.ee59dap-49 : -0x1.f1976b7ed8fbcp-109), r);
  const X r2 = Mul(r, r);
  // A minimax fit for floats, and the Taylor series for doubles.
  const X tail =
      R::kIsFloat ? polynomial(r2, -0.16666667, 0.0083333505, -0.00019843093, 2.7627038e-06, -2.5502072e-08)
                  : polynomial(r2, -1.0 / 6, 1.0 / 120, -1.0 / 5040, 1.0 / 362880, -1.0 / 39916800,
                               1.0 / 6227020800, -1.0 / 1307674368000, 1.0 / 355687428096000,
                               -1 / 1.21645100408832e17, 1 / 5.109094217170944e19);
  const X sine = at_least(at_most(MulAdd(Mul(r, r2), tail, r), 1), -1);
  const X odd = BitCast(R::kTag, ShiftLeft<8 * sizeof(TFromV<X>) - 1>(BitCast(R::kIntegers, shifted)));
  return completed<kFn>(Xor(sine, kFn == Fn::sin ? Xor(odd, Xor(a, x)) : odd), Lt(a, constant<X>(1e5)), x, x);
}

template <Fn kFn>
HWY_INLINE V floored_division(V a, V b) {
  const V nearly = Floor(Div(a, b));
  const V rest = NegMulAdd(nearly, b, a);
  // The division may have rounded up to a whole number.
  const auto steps_down = Lt(Xor(rest, And(b, SignBit(kFloats))), zero());
  const V result = kFn == Fn::floor_divide ? IfThenElse(steps_down, Sub(nearly, splat(1)), nearly)
                                           : CopySign(IfThenElse(steps_down, Add(rest, b), rest), b);
  return completed<kFn>(result, And(Lt(Abs(nearly), splat(0x1p22F)), Lt(Abs(b), splat(kInfinity))), a, b);
}

/// exp(b * log(a)) in doubles, since the product magnifies the logarithm's error.
HWY_INLINE V raised(V a, V b) {
  constexpr Half<Floats> kHalf;
  const auto of_halves = [kHalf](auto base, auto exponent) TACHY_INLINED {
    constexpr ScalableTag<double> kDoubles;
    return DemoteTo(kHalf, exp(Mul(PromoteTo(kDoubles, exponent), log(PromoteTo(kDoubles, base)))));
  };
  const V size = Combine(kFloats, of_halves(UpperHalf(kHalf, Abs(a)), UpperHalf(kHalf, b)),
                         of_halves(LowerHalf(kHalf, Abs(a)), LowerHalf(kHalf, b)));
  const auto is_whole = Eq(Floor(b), b);
  const V half = Mul(b, splat(0.5F));
  const V result = IfThenElse(AndNot(Eq(Floor(half), half), is_whole), CopySign(size, a), size);
  const auto has_no_root = AndNot(is_whole, And(Lt(a, zero()), Gt(a, splat(-kInfinity))));
  const auto is_one = Or(Or(Eq(b, zero()), Eq(a, splat(1))), And(Eq(a, splat(-1)), IsInf(b)));
  return IfThenElse(is_one, splat(1), IfThenElse(has_no_root, NaN(kFloats), result));
}

#endif

template <Fn kFn, class X>
HWY_INLINE X evaluate(X a, [[maybe_unused]] X b, [[maybe_unused]] X c) {
  if constexpr (kFn == Fn::neg) return Neg(a);
  if constexpr (kFn == Fn::abs) return Abs(a);
  if constexpr (kFn == Fn::sign) return IfThenElse(Gt(Abs(a), zero()), CopySignToAbs(splat(1), a), a);
  if constexpr (kFn == Fn::floor) return Floor(a);
  if constexpr (kFn == Fn::ceil) return Ceil(a);
  if constexpr (kFn == Fn::round) return Round(a);
  if constexpr (kFn == Fn::square) return Mul(a, a);
  if constexpr (kFn == Fn::sqrt) return Sqrt(a);
  if constexpr (kFn == Fn::rsqrt) return Div(splat(1), Sqrt(a));
  if constexpr (kFn == Fn::exp) return exp(a);
  if constexpr (kFn == Fn::expm1) return expm1(a);
  if constexpr (kFn == Fn::log) return log(a);
  if constexpr (kFn == Fn::log1p) return log1p(a);
  if constexpr (kFn == Fn::tanh) return tanh(a);
  if constexpr (kFn == Fn::erf) return erf(a);
  if constexpr (kFn == Fn::sigmoid) return sigmoid(a);
  if constexpr (kFn == Fn::softplus) return softplus(a);
  if constexpr (kFn == Fn::relu) return relu(a);
  if constexpr (kFn == Fn::leaky_relu) return IfThenElse(Gt(a, zero()), a, mul_or_zero(a, b));
  if constexpr (kFn == Fn::elu) return elu(a);
  if constexpr (kFn == Fn::silu) return silu(a);
  if constexpr (kFn == Fn::gelu) return gelu(a);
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
  if constexpr (kFn == Fn::sigmoid_grad) return sigmoid_grad(a, b);
  if constexpr (kFn == Fn::silu_grad) return silu_grad(a, b);
  if constexpr (kFn == Fn::gelu_grad) return gelu_grad(a, b);
  if constexpr (kFn == Fn::clamp_grad) return IfThenElseZero(Eq(b, c), a);
  if constexpr (kFn == Fn::where) return IfThenElse(Eq(a, zero()), c, b);
  if constexpr (kFn == Fn::clamp) return minimum(maximum(a, b), c);
  if constexpr (kFn == Fn::lerp) return interpolate(a, b, c);
  if constexpr (kFn == Fn::mul_or_zero) return mul_or_zero(a, b);
  if constexpr (kFn == Fn::sub_or_zero) return IfThenZeroElse(And(Eq(a, b), Gt(a, zero())), Sub(a, b));
#if HWY_NATIVE_FMA
  if constexpr (kFn == Fn::sin || kFn == Fn::cos) return sin_or_cos<kFn>(a);
  if constexpr (kFn == Fn::floor_divide || kFn == Fn::remainder) return floored_division<kFn>(a, b);
  if constexpr (kFn == Fn::pow) return raised(a, b);
#endif
  return a;
}

// The last few elements take the same code as the rest, so no result depends on its position.
template <Fn kFn, class T>
void map(const T* a, const T* b, const T* c, T* out, int64_t count) {
  constexpr ScalableTag<T> kTag;
  constexpr int64_t kStep = MaxLanes(kTag);
  int64_t i = 0;
  const auto step = [&](int64_t vector) TACHY_INLINED {
    const int64_t at = i + vector * kStep;
    StoreU(evaluate<kFn>(LoadU(kTag, a + at), LoadU(kTag, b + at), LoadU(kTag, c + at)), kTag, out + at);
  };
  if constexpr (relative_cost(kFn) == 1 && kStep > 1) {
    for (; i + 4 * kStep <= count; i += 4 * kStep) unrolled<4>(step);
  }
  for (; i + kStep <= count; i += kStep) step(0);
  if constexpr (kStep > 1) {
    const int64_t n = count - i;
    if (n == 0) return;
    if constexpr (std::is_same_v<T, float>) {
      store(evaluate<kFn>(load(a + i, n), load(b + i, n), load(c + i, n)), out + i, n);
    } else {
      T padded[2][kStep] = {};
      std::copy_n(a + i, n, padded[0]);
      std::copy_n(b + i, n, padded[1]);
      map<kFn>(padded[0], padded[1], padded[1], padded[0], kStep);
      std::copy_n(padded[0], n, out + i);
    }
  }
}

/// Doubles have vector forms only of the series. The compiler vectorises the scalar form of the rest.
template <Fn kFn, class T>
constexpr MapFunction<T> vector_form() {
  using enum Fn;
  constexpr bool kIsWanted = std::is_same_v<T, float>
                                 ? kLanes > 1 || !is_listed(kFn, {floor, ceil, round})
                                 : kLanes > 1 && is_listed(kFn, {exp, expm1, log, log1p, sin, cos, tanh,
                                                                 sigmoid, softplus, elu, silu, silu_grad});
  constexpr bool kHasForm =
      kIsWanted && (HWY_NATIVE_FMA || !is_listed(kFn, {sin, cos, pow, floor_divide, remainder}));
  if constexpr (kHasForm) return map<kFn, T>;
  return nullptr;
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

#define TACHY_OF_FLOATS(name, arity) vector_form<Fn::name, float>(),
#define TACHY_OF_DOUBLES(name, arity) vector_form<Fn::name, double>(),
const MapKernels kMapKernels{{TACHY_FUNCTIONS(TACHY_OF_FLOATS)}, {TACHY_FUNCTIONS(TACHY_OF_DOUBLES)}, adam};
#undef TACHY_OF_FLOATS
#undef TACHY_OF_DOUBLES

}  // namespace tachy::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
TACHY_DISPATCH(MapKernels, map_kernels, kMapKernels)
#endif
