// The transforms of F(4x4, 3x3), at the points 0, 1, -1, 2, -2 and infinity. Each is a small matrix applied
// to the columns of a square and then to its rows, on a vector of channels at a time.

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tachy/kernels/cpu/simd/winograd.cpp"
#include <hwy/foreach_target.h>
// Only after foreach_target.h:
#include <tachy/kernels/cpu/simd/tile-inl.h>

HWY_BEFORE_NAMESPACE();
namespace tachy::cpu::HWY_NAMESPACE {
namespace {

/// factor * a + b
HWY_INLINE V scaled(float factor, V a, V b) { return MulAdd(splat(factor), a, b); }

HWY_INLINE void input(const V (&x)[6], V (&y)[6]) {
  const V even = scaled(-4, x[2], x[4]);
  const V odd = scaled(-4, x[1], x[3]);
  const V even2 = Sub(x[4], x[2]);
  const V odd2 = Sub(x[3], x[1]);
  y[0] = scaled(4, x[0], scaled(-5, x[2], x[4]));
  y[1] = Add(even, odd);
  y[2] = Sub(even, odd);
  y[3] = scaled(2, odd2, even2);
  y[4] = scaled(-2, odd2, even2);
  y[5] = scaled(4, x[1], scaled(-5, x[3], x[5]));
}

HWY_INLINE void weight(const V (&x)[3], V (&y)[6]) {
  const V even = Add(x[0], x[2]);
  const V even2 = scaled(4, x[2], x[0]);
  y[0] = Mul(splat(0.25F), x[0]);
  y[1] = Mul(splat(-1.0F / 6), Add(even, x[1]));
  y[2] = Mul(splat(-1.0F / 6), Sub(even, x[1]));
  y[3] = Mul(splat(1.0F / 24), scaled(2, x[1], even2));
  y[4] = Mul(splat(1.0F / 24), scaled(-2, x[1], even2));
  y[5] = x[2];
}

HWY_INLINE void output(const V (&x)[6], V (&y)[4]) {
  const V sum = Add(x[1], x[2]);
  const V difference = Sub(x[1], x[2]);
  const V sum2 = Add(x[3], x[4]);
  const V difference2 = Sub(x[3], x[4]);
  y[0] = Add(x[0], Add(sum, sum2));
  y[1] = scaled(2, difference2, difference);
  y[2] = scaled(4, sum2, sum);
  y[3] = Add(scaled(8, difference2, difference), x[5]);
}

/// The transpose of output().
HWY_INLINE void output_grad(const V (&x)[4], V (&y)[6]) {
  const V even = Add(x[0], x[2]);
  const V odd = Add(x[1], x[3]);
  const V even2 = scaled(4, x[2], x[0]);
  const V odd2 = scaled(4, x[3], x[1]);
  y[0] = x[0];
  y[1] = Add(even, odd);
  y[2] = Sub(even, odd);
  y[3] = scaled(2, odd2, even2);
  y[4] = scaled(-2, odd2, even2);
  y[5] = x[3];
}

/// The transpose of weight().
HWY_INLINE void weight_grad(const V (&x)[6], V (&y)[3]) {
  const V sum = Mul(splat(-1.0F / 6), Add(x[1], x[2]));
  const V sum2 = Add(x[3], x[4]);
  y[0] = scaled(0.25F, x[0], scaled(1.0F / 24, sum2, sum));
  y[1] = scaled(1.0F / 12, Sub(x[3], x[4]), Mul(splat(1.0F / 6), Sub(x[2], x[1])));
  y[2] = Add(scaled(1.0F / 6, sum2, sum), x[5]);
}

template <int kIn, int kOut, void (*kLine)(const V (&)[kIn], V (&)[kOut])>
void transform(Square<const float> from, Square<float> to, int64_t channels, int64_t panel_stride) {
  for (int64_t c = 0; c < channels; c += kLanes) {
    V half[kIn][kOut];
    const float* in = from.data + c;
    unrolled<kIn>([&](auto j) TACHY_INLINED {
      asm("" : "+r"(in));  // or the compiler keeps each address in a counter of its own, on the stack
      V column[kIn];
      unrolled<kIn>([&](auto i) TACHY_INLINED { column[i] = load(in + i * from.row_stride); });
      kLine(column, half[j]);
      in += from.column_stride;
    });
    float* out = to.data + c / kPanel * panel_stride + c % kPanel;
    unrolled<kOut>([&](auto i) TACHY_INLINED {
      asm("" : "+r"(out));
      V row[kIn];
      V done[kOut];
      unrolled<kIn>([&](auto j) TACHY_INLINED { row[j] = half[j][i]; });
      kLine(row, done);
      unrolled<kOut>([&](auto j) TACHY_INLINED { store(done[j], out + j * to.column_stride); });
      out += to.row_stride;
    });
  }
}

constexpr WinogradKernels kTable{transform<6, 6, input>, transform<3, 6, weight>, transform<6, 4, output>,
                                 transform<4, 6, output_grad>, transform<6, 3, weight_grad>};

}  // namespace
}  // namespace tachy::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tachy::cpu {
const PerTarget<WinogradKernels> kWinogradKernels = TACHY_PER_TARGET(kTable);
}
#endif
