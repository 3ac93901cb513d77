#include <tachy/kernels/common/scalar_functions.h>
#include <tachy/kernels/cpu/map_functions.h>

namespace tachy::cpu {
namespace {

using detail::Fn;

template <Fn kFn, class T>
void map_scalars(const T* a, const T* b, const T* c, T* out, int64_t count) {
  const auto loop = [=] {
    for (int64_t i = 0; i < count; ++i) out[i] = kernels::evaluate<kFn>(a[i], b[i], c[i]);
  };
  if constexpr (sizeof(T) == 8) {
    with_wide_vectors(loop);
  } else {
    loop();
  }
}

/// Floats need it only where some instruction set has no vector form. Rounding an integer copies it.
template <Fn kFn, class T>
constexpr MapFunction<T> scalar_form() {
  using enum Fn;
  constexpr bool kIsNeeded =
      std::is_same_v<T, float>
          ? is_listed(kFn, {floor, ceil, round, sin, cos, pow, floor_divide, remainder})
          : std::is_same_v<T, double> ||
                is_listed(kFn, {neg, abs, sign, square, relu, add, sub, mul, pow, floor_divide, remainder,
                                minimum, maximum, clamp, equal, not_equal, less, less_equal, where});
  return map_scalars < kIsNeeded ? kFn : copy, T > ;
}

}  // namespace

template <class T>
MapFunction<T> map_function(Fn fn) {
  const auto index = static_cast<size_t>(fn);
  MapFunction<T> vector = nullptr;
  if constexpr (std::is_same_v<T, float>) vector = map_kernels().of_floats[index];
  if constexpr (std::is_same_v<T, double>) vector = map_kernels().of_doubles[index];
#define TACHY_ENTRY(name, arity) scalar_form<Fn::name, T>(),
  static constexpr MapFunction<T> kScalarForms[] = {TACHY_FUNCTIONS(TACHY_ENTRY)};
#undef TACHY_ENTRY
  return vector != nullptr ? vector : kScalarForms[index];
}

template MapFunction<float> map_function(Fn);
template MapFunction<double> map_function(Fn);
template MapFunction<int64_t> map_function(Fn);
template MapFunction<uint8_t> map_function(Fn);

}  // namespace tachy::cpu
