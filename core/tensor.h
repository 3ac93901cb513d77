#pragma once

#include <algorithm>
#include <initializer_list>
#include <iosfwd>
#include <map>
#include <memory>
#include <optional>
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

/// A handle to an array of numbers, and to the history of how it was computed. Copies of a handle share both.
/// `=` points the handle at another tensor; assign() writes into the memory.
class Tensor {
 public:
  /// A handle to nothing.
  Tensor() = default;
  Tensor(const Tensor&) = default;
  Tensor(Tensor&&) noexcept = default;
  // Only a named handle can be pointed elsewhere, so that `x[0] = y` does not compile and do nothing.
  Tensor& operator=(const Tensor&) & = default;
  Tensor& operator=(Tensor&&) & noexcept = default;

  /// A copy of `values` in row-major order, as a vector unless a shape is given. Literals give float32.
  static Tensor from(std::initializer_list<double> values, const std::optional<Shape>& shape = std::nullopt,
                     DType dtype = DType::float32);
  template <class T>
  requires Element<std::remove_const_t<T>>
  static Tensor from(std::span<T> values, const std::optional<Shape>& shape = std::nullopt) {
    return from_host(values.data(), values.size(), dtype_of<std::remove_const_t<T>>, shape);
  }
  template <Element T>
  static Tensor from(const std::vector<T>& values, const std::optional<Shape>& shape = std::nullopt) {
    if constexpr (std::is_same_v<T, bool>) {
      const std::vector<uint8_t> bytes(values.begin(), values.end());
      return from_host(bytes.data(), bytes.size(), DType::boolean, shape);
    } else {
      return from(std::span(values), shape);
    }
  }

  bool defined() const { return impl_ != nullptr; }
  const Shape& shape() const;
  /// In elements.
  const Shape& strides() const;
  int rank() const { return shape().rank(); }
  int64_t numel() const { return shape().numel(); }
  /// A negative axis counts from the end.
  int64_t size(int axis) const;
  DType dtype() const;
  Device device() const;
  bool is_contiguous() const;

  /// A view of one entry of the first axis. A negative index counts from the end.
  Tensor operator[](int64_t index) const;
  /// Converted, or this same tensor if nothing changes. A float becomes an integer by truncation.
  Tensor to(DType dtype) const;
  Tensor to(Device device) const;

  /// The value of a tensor with one element. Like every access from the host, it throws inside compile().
  template <class T>
  requires std::is_arithmetic_v<T> T item()
  const {
    std::conditional_t<std::is_same_v<T, bool>, bool,
                       std::conditional_t<std::is_integral_v<T>, int64_t, double>>
        value{};
    read("item", &value, 1, dtype_of<decltype(value)>);
    return static_cast<T>(value);
  }
  /// All elements in row-major order, converted to T.
  template <Element T>
  std::vector<T> to_vector() const {
    if constexpr (std::is_same_v<T, bool>) {
      const std::vector<uint8_t> bytes = to(DType::boolean).to_vector<uint8_t>();
      return {bytes.begin(), bytes.end()};
    } else {
      std::vector<T> values(numel());
      read("to_vector", values.data(), values.size(), dtype_of<T>);
      return values;
    }
  }
  /// Like to_vector(), into memory of the caller's. It allocates nothing for a contiguous tensor of type T.
  template <Element T>
  void copy_to(std::span<T> values) const {
    read("copy_to", values.data(), values.size(), dtype_of<T>);
  }

  /// Overwrites the elements with `value`, broadcast and converted. Only the value is stored: no gradient
  /// flows through an assignment.
  void assign(const Operand& value) const;
  /// Overwrites a run of a contiguous tensor of type T, from element `first` on. It allocates nothing.
  template <class T>
  requires Element<std::remove_const_t<T>>
  void copy_from(std::span<T> values, int64_t first = 0) const {
    write(values.data(), values.size(), dtype_of<std::remove_const_t<T>>, first);
  }

 private:
  friend struct detail::TensorAccess;

  static Tensor from_host(const void* values, size_t count, DType dtype, const std::optional<Shape>& shape);
  void read(const char* caller, void* values, size_t count, DType dtype) const;
  void write(const void* values, size_t count, DType dtype, int64_t first) const;

  std::shared_ptr<detail::TensorImpl> impl_;
};

/// Tensors by name: a module's weights, an optimiser's state, a file's contents.
using NamedTensors = std::map<std::string, Tensor>;

/// An argument that may be a tensor or a C++ number. A number takes the type of the tensors it meets, if that
/// can hold it.
class Operand {
 public:
  Operand(Tensor tensor) : tensor_(std::move(tensor)), is_tensor_(true) {}
  template <class T>
  requires std::is_arithmetic_v<T> Operand(T number) : real_(static_cast<double>(number)) {
    if constexpr (std::is_integral_v<T>) integer_ = static_cast<int64_t>(number);
  }

 private:
  friend struct detail::TensorAccess;

  Tensor tensor_;
  bool is_tensor_ = false;
  double real_ = 0;
  std::optional<int64_t> integer_;
};

/// The elements in rows and columns, the middle of long axes left out, then the shape and type.
std::string to_string(const Tensor& tensor);
std::ostream& operator<<(std::ostream& stream, const Tensor& tensor);

}  // namespace tachy
