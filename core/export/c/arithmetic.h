#pragma once

#include <tachy/core/export/c/writer.h>

// Scalar arithmetic as C expressions, with the semantics of kernels/common.
namespace tachy::detail::c99 {

/// The type in which arithmetic on `dtype` is done: int64 for any integer.
constexpr DType arithmetic_type(DType dtype) { return is_floating(dtype) ? dtype : DType::int64; }

/// `fn` of `arguments`, which have the arithmetic type `dtype`.
std::string call_of(Writer& writer, Fn fn, DType dtype, const std::vector<std::string>& arguments);
/// `value` as another type. A real truncates to an integer within its range, and NaN gives 0.
std::string converted(Writer& writer, const std::string& value, DType from, DType to);
/// Whether `index`, an int64, is at least 0 and below `size`.
std::string is_in_range(Writer& writer, const std::string& index, int64_t size);

/// The sum of `count` products, with the factors at and after the elements `a` and `b`.
std::string dot(Writer& writer, DType dtype, const std::string& a, int64_t a_stride, const std::string& b,
                int64_t b_stride, const std::string& count, int64_t max_count);

/// A running sum in a C function. A long one of reals is compensated, so its error does not grow with its
/// length.
class Sum {
 public:
  static bool needs_compensation(DType dtype, int64_t terms) { return is_floating(dtype) && terms > 32; }

  /// Declares the variable `sum`, and for a compensated sum `lost`.
  Sum(Function& function, DType dtype, bool is_compensated);
  void add(const std::string& term) const;

  /// The statement that adds `term` to the variable `sum`. `lost` is its rounding error, or empty if that is
  /// not kept.
  static std::string statement(Writer& writer, DType dtype, const std::string& sum, const std::string& lost,
                               const std::string& term);

 private:
  Function& function_;
  DType dtype_;
  bool is_compensated_;
};

}  // namespace tachy::detail::c99
