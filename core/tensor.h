#pragma once

#include <algorithm>
#include <initializer_list>
#include <iosfwd>
#include <map>
#include <memory>
#include <optional>
#include <ranges>
#include <span>
#include <string>
#include <vector>

#include <tachy/core/device.h>
#include <tachy/core/dtype.h>
#include <tachy/core/error.h>
#include <tachy/core/shape.h>

namespace tachy {

namespace detail {
struct TensorImpl;
struct TensorAccess;
}  // namespace detail

class Operand;

template <class T>
concept Number = std::is_arithmetic_v<T>;

/// A container or span of numbers.
template <class T>
concept Numbers = std::ranges::sized_range<T> && Number<std::ranges::range_value_t<T>>;

/// A handle to an array of numbers, and to the history of how it was computed. Copies of a handle share both.
/// `=` points the handle at another tensor; assign() writes into the memory.
class Tensor {
  /// The element type that holds a T.
  template <class T>
  using Widened =
      std::conditional_t<Element<T>, T, std::conditional_t<std::is_integral_v<T>, int64_t, double>>;

 public:
  /// An undefined tensor.
  Tensor() = default;
  Tensor(const Tensor&) = default;
  Tensor(Tensor&&) noexcept = default;
  // Only a named handle can be rebound, so `x[0] = y`, which would have no effect, does not compile.
  Tensor& operator=(const Tensor&) & = default;
  Tensor& operator=(Tensor&&) & noexcept = default;

  /// A copy of `values` in row-major order, as a vector unless a shape is given. Literals give float32. A
  /// container keeps its element type, except that integers other than bool and uint8 give int64.
  static Tensor from(std::initializer_list<double> values) { return from(values, Shape(values.size())); }
  static Tensor from(std::initializer_list<double> values, const Shape& shape, DType dtype = DType::float32);
  template <Numbers Values>
  static Tensor from(const Values& values) {
    return from(values, Shape(std::size(values)));
  }
  template <Numbers Values>
  static Tensor from(const Values& values, const Shape& shape) {
    using T = std::ranges::range_value_t<Values>;
    if constexpr (Element<T> && std::ranges::contiguous_range<Values>) {
      return from_host(std::data(values), std::size(values), dtype_of<T>, shape);
    } else {
      using Stored = std::conditional_t<std::is_same_v<T, bool>, uint8_t, Widened<T>>;
      const std::vector<Stored> stored(std::begin(values), std::end(values));
      return from_host(stored.data(), stored.size(), dtype_of<Widened<T>>, shape);
    }
  }

  bool defined() const { return impl_ != nullptr; }
  const Shape& shape() const;
  /// The strides, in elements.
  const Shape& strides() const;
  int rank() const { return shape().rank(); }
  int64_t numel() const { return shape().numel(); }
  /// The size of one axis. A negative axis counts from the end.
  int64_t size(int axis) const;
  DType dtype() const;
  Device device() const;
  bool is_contiguous() const;

  /// A view of one entry of the first axis. A negative index counts from the end.
  Tensor operator[](int64_t index) const&;
  Tensor operator[](int64_t index) &&;
  /// A copy with another type or device, or this tensor if that is unchanged. Floats truncate to integers.
  Tensor to(DType dtype) const&;
  Tensor to(DType dtype) &&;
  Tensor to(Device device) const&;
  Tensor to(Device device) &&;

  /// The value of a tensor with one element. Like every access from the host, it throws inside compile().
  template <Number T>
  T item() const {
    Widened<T> value{};
    read("item", &value, 1, dtype_of<Widened<T>>);
    return static_cast<T>(value);
  }
  /// All elements in row-major order, converted to T.
  template <Number T>
  std::vector<T> to_vector() const {
    std::vector<std::conditional_t<std::is_same_v<T, bool>, uint8_t, Widened<T>>> values(numel());
    read("to_vector", values.data(), values.size(), dtype_of<Widened<T>>);
    if constexpr (std::is_same_v<decltype(values), std::vector<T>>) {
      return values;
    } else {
      return std::vector<T>(values.begin(), values.end());
    }
  }
  /// Like to_vector(), into the caller's memory. It does not allocate for a contiguous tensor of that type.
  template <std::ranges::contiguous_range Values>
  void copy_to(Values&& values) const {
    read("copy_to", std::data(values), std::size(values), dtype_of<std::ranges::range_value_t<Values>>);
  }

  /// Overwrites the elements with `value`, broadcast and converted. Only the value is stored: no gradient
  /// flows through an assignment. It throws for a temporary copy, such as `take(x, index)`, where the write
  /// would be lost; put() writes by index.
  void assign(const Operand& value) const&;
  void assign(const Operand& value) const&&;
  /// Overwrites a contiguous tensor of the values' type from element `first` on, without allocating.
  template <std::ranges::contiguous_range Values>
  void copy_from(const Values& values, int64_t first = 0) const& {
    write(std::data(values), std::size(values), dtype_of<std::ranges::range_value_t<Values>>, first);
  }
  template <std::ranges::contiguous_range Values>
  void copy_from(const Values& values, int64_t first = 0) const&& {
    refuse_lost_write("copy_from");
    copy_from(values, first);
  }

 private:
  friend struct detail::TensorAccess;

  static Tensor from_host(const void* values, size_t count, DType dtype, const Shape& shape);
  void read(const char* caller, void* values, size_t count, DType dtype) const;
  void write(const void* values, size_t count, DType dtype, int64_t first) const;
  /// For a temporary handle: throws if nothing else can reach its memory.
  void refuse_lost_write(const char* caller) const;

  std::shared_ptr<detail::TensorImpl> impl_;
};

/// Tensors by name: a module's weights, an optimiser's state, a file's contents.
using NamedTensors = std::map<std::string, Tensor>;

/// A tensor or a C++ number. A number takes the type of the op's tensors, if that type can hold it.
class Operand {
 public:
  Operand(Tensor tensor) : tensor_(std::move(tensor)), is_tensor_(true) {}
  template <Number T>
  Operand(T number) : real_(static_cast<double>(number)) {
    if constexpr (std::is_integral_v<T>) integer_ = static_cast<int64_t>(number);
  }

 private:
  friend struct detail::TensorAccess;

  Tensor tensor_;
  bool is_tensor_ = false;
  double real_ = 0;
  std::optional<int64_t> integer_;
};

/// Formats the elements, then the type and the shape. Long axes are abbreviated.
std::string to_string(const Tensor& tensor);
std::ostream& operator<<(std::ostream& stream, const Tensor& tensor);
std::ostream& operator<<(std::ostream& stream, DType dtype);
std::ostream& operator<<(std::ostream& stream, Device device);

}  // namespace tachy
