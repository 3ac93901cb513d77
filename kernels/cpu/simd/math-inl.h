// Mathematical functions of vectors, accurate to a few units in the last place. All propagate NaN. Those that
// are templates take vectors of floats or of doubles.

#include <limits>
#include <numbers>
#include <type_traits>

#include <tachy/kernels/cpu/simd/vector-inl.h>

HWY_BEFORE_NAMESPACE();
namespace tachy::cpu::HWY_NAMESPACE {

inline constexpr float kInfinity = std::numeric_limits<float>::infinity();
// log(2) in two parts. The first has so few bits that its product with an exponent is exact.
inline constexpr float kLog2High = 0.693145751953125F;
inline constexpr float kLog2Low = std::numbers::ln2 - kLog2High;

/// What the functions need to know about the vector type X.
template <class X>
struct Real {
  using Lane = TFromV<X>;
  static constexpr bool kIsFloat = std::is_same_v<Lane, float>;
  static constexpr DFromV<X> kTag{};
  static constexpr RebindToSigned<DFromV<X>> kIntegers{};
  static constexpr int kFractionBits = std::numeric_limits<Lane>::digits - 1;
  static constexpr int kBias = std::numeric_limits<Lane>::max_exponent - 1;
  /// Adding this rounds a number to an integer, and leaves that in the low bits.
  static constexpr double kRounder = kIsFloat ? 0x1.8p23 : 0x1.8p52;
  static constexpr double kLogHigh = kIsFloat ? kLog2High : 0x1.62e42feep-1;
  static constexpr double kLogLow = kIsFloat ? kLog2Low : 0x1.a39ef35793c76p-33;
  /// exp() of this is so large that adding 1 changes nothing.
  static constexpr double kSaturation = kIsFloat ? 20 : 40;
};

template <class X>
HWY_INLINE X constant(double value) {
  return Set(Real<X>::kTag, static_cast<TFromV<X>>(value));
}

/// Horner's rule, with the coefficients from the constant term up.
template <class X, class... Rest>
HWY_INLINE X polynomial(X x, double first, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return constant<X>(first);
  } else {
    return MulAdd(polynomial(x, rest...), x, constant<X>(first));
  }
}

// If an operand is NaN, x86's minimum and maximum give the second.
inline constexpr bool kSecondIfNaN =
    HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_SSE4;

template <class X>
HWY_INLINE X at_most(X x, double bound) {
  const X limit = constant<X>(bound);
  return kSecondIfNaN ? Min(limit, x) : IfThenElse(Gt(x, limit), limit, x);
}

template <class X>
HWY_INLINE X at_least(X x, double bound) {
  const X limit = constant<X>(bound);
  return kSecondIfNaN ? Max(limit, x) : IfThenElse(Lt(x, limit), limit, x);
}

HWY_INLINE V minimum(V a, V b) { return IfThenElse(Or(Lt(b, a), IsNaN(b)), b, a); }
HWY_INLINE V maximum(V a, V b) { return IfThenElse(Or(Gt(b, a), IsNaN(b)), b, a); }
HWY_INLINE V relu(V x) { return IfThenZeroElse(Lt(x, zero()), x); }
HWY_INLINE V relu_grad(V g, V y) { return IfThenZeroElse(Le(y, zero()), g); }
HWY_INLINE V tanh_grad(V g, V y) { return Mul(g, NegMulAdd(y, y, splat(1))); }

/// `product`, of `a`, `b` and finite numbers, or 0 where it is NaN because of 0 times an infinity.
template <class X>
HWY_INLINE X limit_of(X product, X a, X b) {
  if (HWY_LIKELY(AllTrue(Real<X>::kTag, Eq(product, product)))) return product;
  return IfThenZeroElse(AndNot(Eq(product, product), And(Eq(a, a), Eq(b, b))), product);
}

template <class X>
HWY_INLINE X mul_or_zero(X a, X b) {
  return limit_of(Mul(a, b), a, b);
}

template <class X>
HWY_INLINE X sigmoid_grad(X g, X y) {
  return limit_of(Mul(Mul(g, y), Sub(constant<X>(1), y)), g, y);
}

/// exp(x) is 2^power * (1 + rest).
template <class X>
struct Exponential {
  Vec<RebindToSigned<DFromV<X>>> power;
  X rest;
};

template <class X>
HWY_INLINE Exponential<X> exponential(X x) {
  using R = Real<X>;
  const X rounder = constant<X>(R::kRounder);
  const X shifted = MulAdd(x, constant<X>(std::numbers::log2e), rounder);
  const X n = Sub(shifted, rounder);
  const X r = NegMulAdd(n, constant<X>(R::kLogLow), NegMulAdd(n, constant<X>(R::kLogHigh), x));
  // A minimax fit for floats, and the Taylor series for doubles.
  const X tail = R::kIsFloat ? polynomial(r, 0.49999997, 0.16666546, 0.041667435, 0.008366259, 0.0013870646)
                             : polynomial(r, 1.0 / 2, 1.0 / 6, 1.0 / 24, 1.0 / 120, 1.0 / 720, 1.0 / 5040,
                                          1.0 / 40320, 1.0 / 362880, 1.0 / 3628800, 1.0 / 39916800,
                                          1.0 / 479001600, 1.0 / 6227020800);
  return {Sub(BitCast(R::kIntegers, shifted), BitCast(R::kIntegers, rounder)), MulAdd(Mul(r, r), tail, r)};
}

/// It gives 0 for the power below that of the least normal number.
template <class Integers>
HWY_INLINE auto two_to(Integers power) {
  using R = Real<Vec<RebindToFloat<DFromV<Integers>>>>;
  return BitCast(R::kTag, ShiftLeft<R::kFractionBits>(Add(power, Set(R::kIntegers, R::kBias))));
}

template <class X>
HWY_INLINE X exp(X x) {
  constexpr double kBeyondRange = Real<X>::kIsFloat ? 100 : 750;
  const auto [power, rest] = exponential(at_least(at_most(x, kBeyondRange), -kBeyondRange));
  const auto half = ShiftRight<1>(power);  // 2^power itself may overflow
  return Mul(Mul(Add(constant<X>(1), rest), two_to(half)), two_to(Sub(power, half)));
}

/// exp(x) in fewer operations, for x of at most 0.
template <class X>
HWY_INLINE X exp_nonpositive(X x) {
  const auto [power, rest] = exponential(at_least(x, -Real<X>::kBias * std::numbers::ln2));
  return MulAdd(two_to(power), rest, two_to(power));
}

/// exp(x) - 1, for x within kSaturation of 0.
template <class X>
HWY_INLINE X expm1_near(X x) {
  const auto [power, rest] = exponential(x);
  return MulAdd(two_to(power), rest, Sub(two_to(power), constant<X>(1)));
}

template <class X>
HWY_INLINE X expm1(X x) {
  constexpr double kLimit = Real<X>::kSaturation;
  const X near = expm1_near(at_least(at_most(x, kLimit), -kLimit));
  const auto is_large = Gt(x, constant<X>(kLimit));
  return HWY_LIKELY(AllFalse(Real<X>::kTag, is_large)) ? near : IfThenElse(is_large, exp(x), near);
}

template <class X>
HWY_INLINE X elu(X x) {
  return IfThenElse(Gt(x, constant<X>(0)), x, expm1_near(at_least(at_most(x, 0), -Real<X>::kSaturation)));
}

template <class X>
HWY_INLINE X tanh(X x) {
  const X e = expm1_near(at_most(Add(Abs(x), Abs(x)), Real<X>::kSaturation));
  return CopySignToAbs(Div(e, Add(e, constant<X>(2))), x);
}

template <class X>
HWY_INLINE X sigmoid(X x) {
  const X one = constant<X>(1);
  const X e = exp_nonpositive(Neg(Abs(x)));
  return Div(IfThenElse(Lt(x, constant<X>(0)), e, one), Add(one, e));
}

// The sigmoid is 0 or 1 long before these bounds, which keep an infinity from meeting that 0.
template <class X>
HWY_INLINE X silu(X x) {
  return Mul(at_least(x, -1000), sigmoid(x));
}

template <class X>
HWY_INLINE X silu_grad(X g, X x) {
  const X y = sigmoid(x);
  return mul_or_zero(g, MulAdd(at_least(at_most(x, 1000), -1000), Mul(y, Sub(constant<X>(1), y)), y));
}

template <class X>
HWY_INLINE X log(X x) {
  using R = Real<X>;
  // x is 2^power * (1 + f), with 1 + f from sqrt(1/2) to sqrt(2), and log(1 + f) is 2 * atanh(f / (2 + f)).
  const auto bits = BitCast(R::kIntegers, x);
  const auto power =
      ShiftRight<R::kFractionBits>(Sub(bits, BitCast(R::kIntegers, constant<X>(std::numbers::sqrt2 / 2))));
  const X f = Sub(BitCast(R::kTag, Sub(bits, ShiftLeft<R::kFractionBits>(power))), constant<X>(1));
  const X s = Div(f, Add(constant<X>(2), f));
  const X s2 = Mul(s, s);
  const X series = R::kIsFloat ? polynomial(s2, 2.0 / 3, 2.0 / 5, 2.0 / 7, 2.0 / 9)
                               : polynomial(s2, 2.0 / 3, 2.0 / 5, 2.0 / 7, 2.0 / 9, 2.0 / 11, 2.0 / 13,
                                            2.0 / 15, 2.0 / 17, 2.0 / 19, 2.0 / 21);
  const X log_m = NegMulAdd(s, NegMulAdd(s2, series, f), f);
  const X rounder = constant<X>(R::kRounder);
  const X n = Sub(BitCast(R::kTag, Add(power, BitCast(R::kIntegers, rounder))), rounder);
  const X result = MulAdd(n, constant<X>(R::kLogHigh), MulAdd(n, constant<X>(R::kLogLow), log_m));
  const X edge = IfThenElse(Eq(x, constant<X>(0)), constant<X>(-kInfinity), NaN(R::kTag));
  return IfThenElse(Gt(x, constant<X>(0)), IfThenElse(Eq(x, constant<X>(kInfinity)), x, result), edge);
}

template <class X>
HWY_INLINE X log1p(X x) {
  const X sum = Add(constant<X>(1), x);
  const X lost = Div(Sub(x, Sub(sum, constant<X>(1))), sum);
  return Add(log(sum), IfThenElseZero(Lt(Abs(lost), constant<X>(kInfinity)), lost));
}

template <class X>
HWY_INLINE X softplus(X x) {
  return Add(at_least(x, 0), log1p(exp_nonpositive(Neg(Abs(x)))));
}

HWY_INLINE V erf(V x) {
  // erf(a) is 1 - exp(-a * p(a)), where p is a minimax fit. It rounds to 1 from 4 on.
  const V a = at_most(Abs(x), 4);
  const V p = polynomial(a, 1.1283792, 0.6366152, 0.10282845, -0.019376636, 0.00030320455, 0.0011667548,
                         -0.00034571663, 3.5163932e-05);
  return CopySign(expm1_near(Neg(Mul(a, p))), x);
}

/// A standard normal variable exceeds `size` with the probability `gaussian * ratio`.
struct NormalTail {
  /// The absolute value, cut off where the probability has become 0.
  V size;
  /// exp(-size^2 / 2).
  V gaussian;
  V ratio;
};

HWY_INLINE NormalTail normal_tail(V x) {
  const V a = at_most(Abs(x), 13.27);
  // The gaussian is 2^(n + r). The sum's low bits hold n with its bias, which is 0 at the cut-off.
  const V rounder = constant<V>(Real<V>::kRounder + Real<V>::kBias);
  const V scaled = Mul(a, constant<V>(-0.5 * std::numbers::log2e));
  const V sum = MulAdd(scaled, a, rounder);
  const V r = MulAdd(scaled, a, Sub(rounder, sum));
  const V t = Div(splat(1), MulAdd(splat(0.3F), a, splat(1)));
  // Both polynomials are minimax fits.
  return {a,
          Mul(BitCast(kFloats, ShiftLeft<23>(BitCast(kInts, sum))),
              polynomial(r, 1, 0.693147, 0.24022245, 0.05550708, 0.009671361, 0.0013270897)),
          Mul(t, polynomial(t, 0.11963186, 0.12074907, 0.09975202, 0.12964542, -0.056625046, 0.21037725,
                            -0.15994911, 0.036418557))};
}

HWY_INLINE V gelu(V x) {
  const auto [size, gaussian, ratio] = normal_tail(x);
  return NegMulAdd(Mul(size, ratio), gaussian, at_least(x, 0));
}

HWY_INLINE V gelu_grad(V g, V x) {
  const auto [size, gaussian, ratio] = normal_tail(x);
  const V peak_density = constant<V>(0.5 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi);
  const V negative_slope = Mul(gaussian, NegMulAdd(size, peak_density, ratio));
  return mul_or_zero(g, IfThenElse(Lt(x, zero()), negative_slope, Sub(splat(1), negative_slope)));
}

}  // namespace tachy::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
