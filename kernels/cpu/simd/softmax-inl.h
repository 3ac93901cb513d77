// The exponential of a softmax, whose argument has had the maximum subtracted.

#include <tachy/kernels/cpu/simd/math-inl.h>

HWY_BEFORE_NAMESPACE();
namespace tachy::cpu::HWY_NAMESPACE {

/// Shorter than exp_nonpositive(), and a little less accurate. It keeps NaN, and is exactly 1 at 0.
HWY_INLINE V exp_of_negative(V x) {
  // Adding this rounds to an integer, and leaves the biased exponent of its power of two in the low bits.
  const V shift = splat(0x1.8p23F + 127);
  const V shifted = MulAdd(x, splat(std::numbers::log2e_v<float>), shift);
  const V n = Sub(shifted, shift);
  const V r = NegMulAdd(n, splat(kLog2Low), NegMulAdd(n, splat(kLog2High), x));
  // A minimax fit, with a relative error below 1e-7.
  const V near = polynomial(r, 1, 0.9999997054, 0.4999914614, 0.1666764007, 0.04189839147, 0.008290229597);
  const V power = BitCast(kFloats, ShiftLeft<23>(BitCast(kInts, shifted)));
  return IfThenZeroElse(Lt(x, splat(-87.4F)), Mul(near, power));
}

}  // namespace tachy::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
