#pragma once

#include <bit>
#include <concepts>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <type_traits>
#include <typeinfo>
#include <utility>

namespace tachy::detail {

/// The attributes of one call of an op: an immutable struct of that op's own type, or nothing.
///
/// If compile() records the op, the struct needs an operator==, to find repeated ops and changed recordings.
/// An optional `std::string label(std::string_view op)` gives the op's text in listings and errors.
class Attrs {
 public:
  Attrs() = default;
  template <class T>
  requires std::is_aggregate_v<T> Attrs(T value) : held_(std::make_shared<Holder<T>>(std::move(value))) {}

  /// Throws std::bad_cast if the attributes are of another type.
  template <class T>
  const T& as() const {
    const auto* holder = dynamic_cast<const Holder<T>*>(held_.get());
    if (holder == nullptr) throw std::bad_cast();
    return holder->value;
  }

  bool operator==(const Attrs& other) const {
    return held_ == other.held_ || (held_ && other.held_ && held_->equals(*other.held_));
  }
  std::string label(std::string_view op) const { return held_ ? held_->label(op) : std::string(op); }

 private:
  struct Held {
    virtual ~Held() = default;
    virtual bool equals(const Held& other) const = 0;
    virtual std::string label(std::string_view op) const = 0;
  };

  template <class T>
  struct Holder final : Held {
    explicit Holder(T given) : value(std::move(given)) {}
    bool equals(const Held& other) const override {
      if constexpr (std::equality_comparable<T>) {
        if (const auto* same = dynamic_cast<const Holder*>(&other)) return same->value == value;
      }
      return false;
    }
    std::string label(std::string_view op) const override {
      if constexpr (requires { value.label(op); }) return value.label(op);
      return std::string(op);
    }

    T value;
  };

  std::shared_ptr<const Held> held_;
};

/// An attribute that may be any double. It compares by its bits, so NaN equals NaN and 0 differs from -0.
struct ExactDouble {
  bool operator==(const ExactDouble& other) const {
    return std::bit_cast<uint64_t>(value) == std::bit_cast<uint64_t>(other.value);
  }

  double value;
};

}  // namespace tachy::detail
