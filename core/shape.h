#pragma once

#include <array>
#include <concepts>
#include <cstdint>
#include <iosfwd>
#include <optional>
#include <string>
#include <vector>

namespace tachy {

namespace detail {

/// Any integer type but bool, so that sum(x, true) does not reduce axis 1.
template <class T>
concept Integer = std::integral<T> && !std::same_as<T, bool>;

}  // namespace detail

/// Up to eight integers, held without allocating: a tensor's sizes, its strides or an order of its axes.
class Shape {
 public:
  static constexpr int kMaxRank = 8;

  /// From sizes, such as {64, 10}; {} is the shape of a scalar.
  template <detail::Integer... Size>
  Shape(Size... sizes) : values_{static_cast<int64_t>(sizes)...}, rank_(sizeof...(sizes)) {}
  Shape(const std::vector<int64_t>& sizes);

  int rank() const { return rank_; }
  /// The product of the sizes.
  int64_t numel() const {
    int64_t product = 1;
    for (const int64_t size : *this) product *= size;
    return product;
  }

  /// One size, without a bounds check. A negative axis counts from the end.
  int64_t operator[](int axis) const { return values_[axis < 0 ? axis + rank_ : axis]; }
  int64_t& operator[](int axis) { return values_[axis < 0 ? axis + rank_ : axis]; }
  const int64_t* begin() const { return values_.data(); }
  const int64_t* end() const { return values_.data() + rank_; }

  void push_back(int64_t size) { insert(rank_, size); }
  void insert(int axis, int64_t size);
  void erase(int axis);

  bool operator==(const Shape&) const = default;

 private:
  std::array<int64_t, kMaxRank> values_{};  // zero past the rank, so that == can compare them all
  int rank_ = 0;
};

/// Formats a shape, such as "[64, 10]".
std::string to_string(const Shape& shape);
std::ostream& operator<<(std::ostream& stream, const Shape& shape);

/// The axes of a reduction: one, a list such as {0, 2}, or by default all. Negative ones count from the end.
class Axes {
 public:
  Axes() = default;
  template <detail::Integer... Axis>
  Axes(Axis... axes) : list_(Shape(axes...)) {}
  Axes(const Shape& axes) : list_(axes) {}

  /// The listed axes, or std::nullopt for all axes.
  const std::optional<Shape>& list() const { return list_; }

 private:
  std::optional<Shape> list_;
};

}  // namespace tachy
