// Winograd's transforms, at the points a, -a, b, -b and infinity, and for F(4, 3) also 0.

#include <tachy/kernels/cpu/simd/transforms.h>

#define HWY_TARGET_INCLUDE "tachy/kernels/cpu/simd/winograd.cpp"
#include <hwy/foreach_target.h>
// Only after foreach_target.h:
#include <tachy/kernels/cpu/simd/transforms-inl.h>

HWY_BEFORE_NAMESPACE();
namespace tachy::cpu::HWY_NAMESPACE {
namespace {

// These points magnify the rounding error of a product's factors 4.8 times; the usual 1 and 2, 10.8 times.
constexpr float kA = 0.625F;
constexpr float kB = 1.5F;
constexpr float kA2 = kA * kA;
constexpr float kB2 = kB * kB;
/// The factors that scale lagrange() to 1 at a and at b. Those for -a and -b are their negatives.
constexpr float kScaleA = 1 / (2 * kA * (kA2 - kB2));
constexpr float kScaleB = 1 / (2 * kB * (kB2 - kA2));

HWY_INLINE V scaled(float factor, V a) { return Mul(splat(factor), a); }
/// factor * a + b
HWY_INLINE V scaled(float factor, V a, V b) { return MulAdd(splat(factor), a, b); }

/// For each of a, -a, b and -b, the coefficients of the cubic that is 0 at the other three, times x.
HWY_INLINE void lagrange(V x0, V x1, V x2, V x3, V* y) {
  const V odd_a = scaled(-kB2, x1, x3);
  const V even_a = scaled(-kB2, x0, x2);
  const V odd_b = scaled(-kA2, x1, x3);
  const V even_b = scaled(-kA2, x0, x2);
  y[0] = scaled(kA, even_a, odd_a);
  y[1] = scaled(-kA, even_a, odd_a);
  y[2] = scaled(kB, even_b, odd_b);
  y[3] = scaled(-kB, even_b, odd_b);
}

/// The coefficients of the quartic that is 0 at all four points, times x.
HWY_INLINE V quartic(V x0, V x2, V x4) { return scaled(kA2 * kB2, x0, scaled(-kA2 - kB2, x2, x4)); }

/// y[i] is the sum over the four points of x times the point's i-th power.
HWY_INLINE void powers(const V* x, V (&y)[4]) {
  const V sum_a = Add(x[0], x[1]);
  const V sum_b = Add(x[2], x[3]);
  const V difference_a = scaled(kA, Sub(x[0], x[1]));
  const V difference_b = scaled(kB, Sub(x[2], x[3]));
  y[0] = Add(sum_a, sum_b);
  y[1] = Add(difference_a, difference_b);
  y[2] = scaled(kA2, sum_a, scaled(kB2, sum_b));
  y[3] = scaled(kA2, difference_a, scaled(kB2, difference_b));
}

/// A polynomial at `point` and at its negative, from its even and odd parts.
HWY_INLINE void at_both(float point, V even, V odd, V* y) {
  y[0] = scaled(point, odd, even);
  y[1] = scaled(-point, odd, even);
}

/// F(4, 2) on each axis of a stride of 2. The outer taps read every second pixel and take five points. The
/// middle tap reads the pixels between, and takes the first four again.
namespace strided {

HWY_INLINE void unit_lagrange(V x0, V x1, V x2, V x3, V* y) {
  lagrange(x0, x1, x2, x3, y);
  y[0] = scaled(kScaleA, y[0]);
  y[1] = scaled(-kScaleA, y[1]);
  y[2] = scaled(kScaleB, y[2]);
  y[3] = scaled(-kScaleB, y[3]);
}

HWY_INLINE void input(const V (&x)[9], V (&y)[9]) {
  unit_lagrange(x[0], x[2], x[4], x[6], y);
  y[4] = quartic(x[0], x[4], x[8]);
  unit_lagrange(x[1], x[3], x[5], x[7], y + 5);
}

HWY_INLINE void weight(const V (&x)[3], V (&y)[6]) {
  at_both(kA, x[0], x[2], y);
  at_both(kB, x[0], x[2], y + 2);
  y[4] = x[2];
  y[5] = x[1];
}

HWY_INLINE void output(const V (&x)[5], V (&y)[4]) {
  powers(x, y);
  y[3] = Add(y[3], x[4]);
}

/// The transpose of output().
HWY_INLINE void output_grad(const V (&x)[4], V (&y)[5]) {
  at_both(kA, scaled(kA2, x[2], x[0]), scaled(kA2, x[3], x[1]), y);
  at_both(kB, scaled(kB2, x[2], x[0]), scaled(kB2, x[3], x[1]), y + 2);
  y[4] = x[3];
}

/// The transpose of weight().
HWY_INLINE void weight_grad(const V (&x)[6], V (&y)[3]) {
  y[0] = Add(Add(x[0], x[1]), Add(x[2], x[3]));
  y[1] = x[5];
  y[2] = scaled(kA, Sub(x[0], x[1]), scaled(kB, Sub(x[2], x[3]), x[4]));
}

HWY_INLINE void reverse_input(const V (&x)[5], V (&y)[5]) {
  unit_lagrange(x[0], x[1], x[2], x[3], y);
  y[4] = quartic(x[0], x[2], x[4]);
}

HWY_INLINE void reverse_output(const V (&x)[9], V (&y)[8]) {
  V outer[4];
  V middle[4];
  powers(x, outer);
  outer[3] = Add(outer[3], x[4]);
  powers(x + 5, middle);
  unrolled<4>([&](auto i) TACHY_INLINED {
    y[2 * i] = middle[i];
    y[2 * i + 1] = outer[i];
  });
}

}  // namespace strided

// F(4, 3), which leaves the scales of its polynomials to the weights.

HWY_INLINE void input(const V (&x)[6], V (&y)[6]) {
  y[0] = quartic(x[0], x[2], x[4]);
  lagrange(x[1], x[2], x[3], x[4], y + 1);
  y[5] = quartic(x[1], x[3], x[5]);
}

HWY_INLINE void weight(const V (&x)[3], V (&y)[6]) {
  y[0] = scaled(1 / (kA2 * kB2), x[0]);
  at_both(kScaleA, scaled(kScaleA / kA, scaled(kA2, x[2], x[0])), x[1], y + 1);
  at_both(kScaleB, scaled(kScaleB / kB, scaled(kB2, x[2], x[0])), x[1], y + 3);
  y[5] = x[2];
}

HWY_INLINE void output(const V (&x)[6], V (&y)[4]) {
  powers(x + 1, y);
  y[0] = Add(y[0], x[0]);
  y[3] = Add(y[3], x[5]);
}

HWY_INLINE void output_grad(const V (&x)[4], V (&y)[6]) {
  V rest[5];
  strided::output_grad(x, rest);
  y[0] = x[0];
  unrolled<5>([&](auto i) TACHY_INLINED { y[i + 1] = rest[i]; });
}

HWY_INLINE void weight_grad(const V (&x)[6], V (&y)[3]) {
  const V sum_a = Add(x[1], x[2]);
  const V sum_b = Add(x[3], x[4]);
  y[0] = scaled(1 / (kA2 * kB2), x[0], scaled(kScaleA / kA, sum_a, scaled(kScaleB / kB, sum_b)));
  y[1] = scaled(kScaleA, Sub(x[1], x[2]), scaled(kScaleB, Sub(x[3], x[4])));
  y[2] = scaled(kScaleA * kA, sum_a, scaled(kScaleB * kB, sum_b, x[5]));
}

template <int kIn, int kOut, Line<kIn, kOut> kLine>
constexpr TileReader kReader{kOut, {read_tiles<kIn, kOut, kLine, 1>, read_tiles<kIn, kOut, kLine, 2>}};
template <int kIn, int kOut, Line<kIn, kOut> kLine>
constexpr TileWriter kWriter{kIn, write_tiles<kIn, kOut, kLine>};

}  // namespace

const WinogradKernels kWinogradKernels{
    {{.input = kReader<6, 6, input>,
      .output_grad = kReader<4, 6, output_grad>,
      .reverse_input = kReader<6, 6, input>,
      .output = kWriter<6, 4, output>,
      .reverse_output = kWriter<6, 4, output>,
      .weight = {transform<3, 6, weight, 1>, transform<3, 6, weight, 2>},
      .weight_grad = transform<6, 3, weight_grad, 1>},
     {.input = kReader<9, 9, strided::input>,
      .output_grad = kReader<4, 5, strided::output_grad>,
      .reverse_input = kReader<5, 5, strided::reverse_input>,
      .output = kWriter<5, 4, strided::output>,
      .reverse_output = kWriter<9, 8, strided::reverse_output>,
      .weight = {transform<3, 6, strided::weight, 1>, transform<3, 6, strided::weight, 2>},
      .weight_grad = transform<6, 3, strided::weight_grad, 1>}}};

}  // namespace tachy::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
TACHY_DISPATCH(WinogradKernels, winograd_kernels, kWinogradKernels)
#endif
