#include <fmt/ranges.h>

#include <tachy/core/detail/fail.h>
#include <tachy/core/export/c/arithmetic.h>
#include <tachy/core/export/c/text.h>

namespace tachy::detail::c99 {
namespace {

/// The products that dot() adds without compensation.
constexpr int64_t kDotBlock = 256;

/// The function in math.h that computes `fn` of doubles, if there is one.
std::string_view library_function(Fn fn) {
  switch (fn) {
    case Fn::abs: return "fabs";
    case Fn::round: return "nearbyint";
    case Fn::floor:
    case Fn::ceil:
    case Fn::sqrt:
    case Fn::exp:
    case Fn::expm1:
    case Fn::log:
    case Fn::log1p:
    case Fn::sin:
    case Fn::cos:
    case Fn::tanh:
    case Fn::erf:
    case Fn::pow: return info(fn).name;
    default: return {};
  }
}

std::string_view operator_of(Fn fn) {
  return fn == Fn::add ? "+" : fn == Fn::sub ? "-" : fn == Fn::mul ? "*" : fn == Fn::div ? "/" : "";
}

/// The body of a function of the integers a, b and c, if it differs from that for reals. Signed overflow is
/// undefined, so they wrap around as unsigned numbers.
std::string integer_body(Fn fn) {
  if (const std::string_view sign = operator_of(fn); !sign.empty())
    return fmt::format("return ($T)((unsigned $T)a {} (unsigned $T)b);", sign);
  switch (fn) {
    case Fn::neg: return "return ($T)(0 - (unsigned $T)a);";
    case Fn::abs: return "return a < 0 ? ($T)(0 - (unsigned $T)a) : a;";
    case Fn::square: return "return ($T)((unsigned $T)a * (unsigned $T)a);";
    case Fn::minimum: return "return b < a ? b : a;";
    case Fn::maximum: return "return b > a ? b : a;";
    case Fn::floor:
    case Fn::ceil:
    case Fn::round: return "return a;";
    case Fn::floor_divide:
      return R"(if (b == 0 || b == -1) return ($T)((unsigned $T)a * (unsigned $T)b);
  return a / b - (a % b != 0 && (a < 0) != (b < 0));)";
    case Fn::remainder:
      return R"(const $T rest = b == 0 || b == -1 ? 0 : a % b;
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;)";
    case Fn::pow:
      return R"(unsigned $T result = b >= 0, factor = (unsigned $T)a;
  for (; b > 0; b /= 2, factor *= factor) {
    if (b % 2 != 0) result *= factor;
  }
  return ($T)result;)";
    default: return "";
  }
}

/// The body of a function of the reals a, b and c, for one that is no operator and is not in math.h.
std::string real_body(Fn fn) {
  switch (fn) {
    case Fn::neg: return "return -a;";
    case Fn::sign: return "return a > 0 ? 1 : a < 0 ? -1 : a;";
    case Fn::square: return "return a * a;";
    case Fn::sigmoid: return "return 1 / (1 + exp$f(-a));";
    case Fn::softplus: return "return (a < 0 ? 0 : a) + log1p$f(exp$f(-fabs$f(a)));";
    case Fn::relu: return "return a < 0 ? 0 : a;";
    case Fn::minimum: return "return b < a || isnan(b) ? b : a;";
    case Fn::maximum: return "return b > a || isnan(b) ? b : a;";
    case Fn::equal: return "return a == b;";
    case Fn::not_equal: return "return a != b;";
    case Fn::less: return "return a < b;";
    case Fn::less_equal: return "return a <= b;";
    case Fn::share: return "return a == b ? 0.5$f : a > b ? 0 : 1;";
    case Fn::relu_grad: return "return b <= 0 ? 0 : a;";
    case Fn::tanh_grad: return "return a * (1 - b * b);";
    case Fn::rsqrt: return "return 1 / sqrt$f(a);";
    case Fn::gelu: return "return a < -40 ? 0 : 0.5$f * a * erfc$f(-0.7071067811865476$f * a);";
    case Fn::silu: return "return a < -750 ? 0 : a / (1 + exp$f(-a));";
    case Fn::elu: return "return a > 0 ? a : expm1$f(a);";
    case Fn::leaky_relu: return "return a > 0 ? a : isnan(a * b) && !isnan(a) && !isnan(b) ? 0 : a * b;";
    case Fn::sigmoid_grad:
      return "return (a == 0 || b == 0 || b == 1) && !isnan(a) && !isnan(b) ? 0 : a * b * (1 - b);";
    case Fn::gelu_grad:
      return R"(const $T slope = 0.5$f * erfc$f(-0.7071067811865476$f * b) +
      (isinf(b) ? 0 : 0.3989422804014327$f * b * exp$f(-0.5$f * b * b));
  return slope == 0 && !isnan(a) ? 0 : a * slope;)";
    case Fn::silu_grad:
      return R"(const $T y = 1 / (1 + exp$f(-b)), slope = isinf(b) ? y : y + b * (y * (1 - y));
  return slope == 0 && !isnan(a) ? 0 : a * slope;)";
    case Fn::clamp_grad: return "return b == c ? a : 0;";
    case Fn::mul_or_zero: return "return isnan(a * b) && !isnan(a) && !isnan(b) ? 0 : a * b;";
    case Fn::sub_or_zero: return "return a == b && a > 0 ? 0 : a - b;";
    case Fn::floor_divide:
      return R"(const $T rest = fmod$f(a, b);
  const $T nearly = b == 0 ? a / b : (a - rest) / b - ($T)(rest != 0 && (rest < 0) != (b < 0));
  return nearly == 0 ? copysign$f(0, a / b) : floor$f(nearly) + ($T)(nearly - floor$f(nearly) > 0.5$f);)";
    case Fn::remainder:
      return R"(const $T rest = fmod$f(a, b);
  return copysign$f(rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest, b);)";
    case Fn::where: return "return a != 0 ? b : c;";
    case Fn::lerp:
      return R"(const $T end = c < 0.5$f ? a : b, step = c < 0.5$f ? c : c - 1;
  if (isfinite(b - a)) return end + step * (b - a);
  return step == 0 ? end : (1 - c) * a + c * b;)";
    default: fail("export_c: there is no C for the function {}", info(fn).name);
  }
}

/// The helper that adds to a compensated sum. Knuth's two-sum finds the rounding error exactly.
std::string accumulate_helper(Writer& writer, DType dtype) {
  return writer.helper("accumulate", dtype,
                       R"(/* Adds a term to a sum, and keeps in `lost` what does not fit it. */
static inline void $name($T* sum, $T* lost, $T term) {
  const $T total = *sum + term, added = total - *sum;
  const $T error = (*sum - (total - added)) + (term - added) + *lost;
  *sum = isfinite(error) ? total + error : total;
  *lost = isfinite(error) ? error - (*sum - total) : 0;
})");
}

}  // namespace

std::string call_of(Writer& writer, Fn fn, DType dtype, const std::vector<std::string>& arguments) {
  if (fn == Fn::copy) return arguments[0];
  if (fn == Fn::clamp)
    return call_of(writer, Fn::minimum, dtype,
                   {call_of(writer, Fn::maximum, dtype, {arguments[0], arguments[1]}), arguments[2]});
  if (is_floating(dtype) && !operator_of(fn).empty())
    return fmt::format("({} {} {})", arguments[0], operator_of(fn), arguments[1]);
  const auto call = [&](const std::string& name) {
    return fmt::format("{}({})", name, fmt::join(map_to_vector(arguments, unparenthesised), ", "));
  };
  if (is_floating(dtype) && !library_function(fn).empty())
    return call(fmt::format("{}{}", library_function(fn), dtype == DType::float32 ? "f" : ""));
  std::string body = is_floating(dtype) ? "" : integer_body(fn);
  if (body.empty()) body = real_body(fn);
  constexpr const char* kParameters[] = {"$T a", "$T a, $T b", "$T a, $T b, $T c"};
  const bool is_short = body.find('\n') == std::string::npos;
  return call(
      writer.helper(info(fn).name, dtype,
                    fmt::format("static inline $T $name({}) {{{}{}{}}}", kParameters[info(fn).arity - 1],
                                is_short ? " " : "\n  ", body, is_short ? " " : "\n")));
}

std::string converted(Writer& writer, const std::string& value, DType from, DType to) {
  if (from == to) return value;
  if (to != DType::boolean && (is_floating(to) || !is_floating(from)))
    return fmt::format("({}){}", type_name(to), value);
  const char* definition = to == DType::boolean ? "static inline unsigned char $name($T a) { return a != 0; }"
                           : to == DType::uint8 ? "static inline unsigned char $name($T a) { return a >= 255 "
                                                  "? 255 : a > 0 ? (unsigned char)a : 0; }"
                                                : R"(static inline long long $name($T a) {
  if (fabs$f(a) < 9223372036854775808.0$f) return (long long)a;
  return isnan(a) ? 0 : a > 0 ? 9223372036854775807 : -9223372036854775807 - 1;
})";
  return fmt::format("{}({})", writer.helper(fmt::format("to_{}", to_string(to)), from, definition),
                     unparenthesised(value));
}

std::string is_in_range(Writer& writer, const std::string& index, int64_t size) {
  const char* definition =
      "static inline int $name($T index, long size) { return index >= 0 && index < size; }";
  return fmt::format("{}({}, {})", writer.helper("in_range", DType::int64, definition), index, size);
}

std::string dot(Writer& writer, DType dtype, const std::string& a, int64_t a_stride, const std::string& b,
                int64_t b_stride, const std::string& count, int64_t max_count) {
  std::string name = writer.helper("dot", dtype, R"(/* Four partial sums let the additions overlap. */
static inline $T $name(const $T* a, long a_stride, const $T* b, long b_stride, long count) {
  const long whole = count - count % 4;
  $T sum0 = 0, sum1 = 0, sum2 = 0, sum3 = 0;
  for (long i = 0; i < whole; i += 4) {
    sum0 += a[i * a_stride] * b[i * b_stride];
    sum1 += a[(i + 1) * a_stride] * b[(i + 1) * b_stride];
    sum2 += a[(i + 2) * a_stride] * b[(i + 2) * b_stride];
    sum3 += a[(i + 3) * a_stride] * b[(i + 3) * b_stride];
  }
  for (long i = whole; i < count; ++i) sum0 += a[i * a_stride] * b[i * b_stride];
  return (sum0 + sum1) + (sum2 + sum3);
})");
  if (max_count > kDotBlock) {
    name =
        writer.helper("long_dot", dtype,
                      fmt::format(R"(/* A dot product in blocks, whose error does not grow with its length. */
static inline $T $name(const $T* a, long a_stride, const $T* b, long b_stride, long count) {{
  $T sum = 0, lost = 0;
  for (long i = 0; i < count; i += {0}) {{
    const long block = count - i < {0} ? count - i : {0};
    {1}(&sum, &lost, {2}(a + i * a_stride, a_stride, b + i * b_stride, b_stride, block));
  }}
  return sum;
}})",
                                  kDotBlock, accumulate_helper(writer, dtype), name));
  }
  return fmt::format("{}(&{}, {}, &{}, {}, {})", name, a, a_stride, b, b_stride, count);
}

Sum::Sum(Function& function, DType dtype, bool is_compensated)
    : function_(function), dtype_(dtype), is_compensated_(is_compensated) {
  function.line("{} sum = 0{};", type_name(dtype), is_compensated ? ", lost = 0" : "");
}

void Sum::add(const std::string& term) const {
  function_.line("{}", statement(function_.writer, dtype_, "sum", is_compensated_ ? "lost" : "", term));
}

std::string Sum::statement(Writer& writer, DType dtype, const std::string& sum, const std::string& lost,
                           const std::string& term) {
  if (!is_floating(dtype)) return fmt::format("{} = {};", sum, call_of(writer, Fn::add, dtype, {sum, term}));
  if (lost.empty()) return fmt::format("{} += {};", sum, term);
  return fmt::format("{}(&{}, &{}, {});", accumulate_helper(writer, dtype), sum, lost, term);
}

}  // namespace tachy::detail::c99
