// Mathematical functions of vectors, accurate to a few units in the last place. All propagate NaN.

#include <limits>
#include <numbers>

#include <tachy/kernels/cpu/simd/vector-inl.h>

HWY_BEFORE_NAMESPACE();
namespace tachy::cpu::HWY_NAMESPACE {

inline constexpr float kInfinity = std::numeric_limits<float>::infinity();
// log(2) in two parts. The first has so few bits that its product with an exponent is exact.
inline constexpr float kLog2High = 0.693145751953125F;
inline constexpr float kLog2Low = std::numbers::ln2 - kLog2High;

/// Horner's rule, with the coefficients from the constant term up.
template <class... Rest>
HWY_INLINE V polynomial(V x, double first, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return splat(static_cast<float>(first));
  } else {
    return MulAdd(polynomial(x, rest...), x, splat(static_cast<float>(first)));
  }
}

HWY_INLINE V at_most(V x, float limit) { return IfThenElse(Gt(x, splat(limit)), splat(limit), x); }
HWY_INLINE V at_least(V x, float limit) { return IfThenElse(Lt(x, splat(limit)), splat(limit), x); }
HWY_INLINE V minimum(V a, V b) { return IfThenElse(Or(Lt(b, a), IsNaN(b)), b, a); }
HWY_INLINE V maximum(V a, V b) { return IfThenElse(Or(Gt(b, a), IsNaN(b)), b, a); }
HWY_INLINE V relu(V x) { return IfThenZeroElse(Lt(x, zero()), x); }
HWY_INLINE V relu_grad(V g, V y) { return IfThenZeroElse(Le(y, zero()), g); }
HWY_INLINE V tanh_grad(V g, V y) { return Mul(g, NegMulAdd(y, y, splat(1))); }

/// `product`, of `a`, `b` and finite numbers, or 0 where it is NaN because of 0 times an infinity.
HWY_INLINE V limit_of(V product, V a, V b) {
  return IfThenZeroElse(AndNot(Eq(product, product), And(Eq(a, a), Eq(b, b))), product);
}
HWY_INLINE V mul_or_zero(V a, V b) { return limit_of(Mul(a, b), a, b); }
HWY_INLINE V sigmoid_grad(V g, V y) { return limit_of(Mul(Mul(g, y), Sub(splat(1), y)), g, y); }

/// exp(x) is 2^power * (1 + rest).
struct Exponential {
  Vec<decltype(kInts)> power;
  V rest;
};

HWY_INLINE Exponential exponential(V x) {
  // Adding 1.5 * 2^23 rounds to an integer, and leaves it in the low bits.
  const V shift = splat(0x1.8p23F);
  const V shifted = MulAdd(x, splat(std::numbers::log2e_v<float>), shift);
  const V n = Sub(shifted, shift);
  const V r = NegMulAdd(n, splat(kLog2Low), NegMulAdd(n, splat(kLog2High), x));
  const V tail = polynomial(r, 1.0 / 2, 1.0 / 6, 1.0 / 24, 1.0 / 120, 1.0 / 720, 1.0 / 5040);
  return {Sub(BitCast(kInts, shifted), BitCast(kInts, shift)), MulAdd(Mul(r, r), tail, r)};
}

HWY_INLINE V two_to(Vec<decltype(kInts)> power) {
  return BitCast(kFloats, ShiftLeft<23>(Add(power, Set(kInts, 127))));
}

HWY_INLINE V exp(V x) {
  const auto [power, rest] = exponential(at_least(at_most(x, 90), -100));
  const auto half = ShiftRight<1>(power);  // 2^power itself may overflow
  return Mul(Mul(Add(splat(1), rest), two_to(half)), two_to(Sub(power, half)));
}

/// exp(x) - 1, for x from -20 to 20.
HWY_INLINE V expm1_near(V x) {
  const auto [power, rest] = exponential(x);
  return MulAdd(two_to(power), rest, Sub(two_to(power), splat(1)));
}

HWY_INLINE V expm1(V x) {
  return IfThenElse(Gt(x, splat(20)), exp(x), expm1_near(at_least(at_most(x, 20), -20)));
}

HWY_INLINE V tanh(V x) {
  const V e = expm1_near(at_most(Add(Abs(x), Abs(x)), 20));
  return CopySignToAbs(Div(e, Add(e, splat(2))), x);
}

HWY_INLINE V sigmoid(V x) {
  const V e = exp(Neg(Abs(x)));
  return Div(IfThenElse(Lt(x, zero()), e, splat(1)), Add(splat(1), e));
}

HWY_INLINE V log(V x) {
  // x is 2^power * (1 + f), with 1 + f from sqrt(1/2) to sqrt(2), and log(1 + f) is 2 * atanh(f / (2 + f)).
  const auto bits = BitCast(kInts, x);
  const auto power = ShiftRight<23>(Sub(bits, BitCast(kInts, splat(std::numbers::sqrt2_v<float> / 2))));
  const V f = Sub(BitCast(kFloats, Sub(bits, ShiftLeft<23>(power))), splat(1));
  const V s = Div(f, Add(splat(2), f));
  const V s2 = Mul(s, s);
  const V log_m = NegMulAdd(s, NegMulAdd(s2, polynomial(s2, 2.0 / 3, 2.0 / 5, 2.0 / 7, 2.0 / 9), f), f);
  const V n = ConvertTo(kFloats, power);
  const V result = MulAdd(n, splat(kLog2High), MulAdd(n, splat(kLog2Low), log_m));
  const V edge = IfThenElse(Eq(x, zero()), splat(-kInfinity), splat(std::numeric_limits<float>::quiet_NaN()));
  return IfThenElse(Gt(x, zero()), IfThenElse(Eq(x, splat(kInfinity)), x, result), edge);
}

HWY_INLINE V log1p(V x) {
  const V sum = Add(splat(1), x);
  const V lost = Div(Sub(x, Sub(sum, splat(1))), sum);
  return Add(log(sum), IfThenElseZero(IsFinite(lost), lost));
}

HWY_INLINE V softplus(V x) { return Add(relu(x), log1p(exp(Neg(Abs(x))))); }

}  // namespace tachy::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
