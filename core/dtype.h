#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <type_traits>

namespace tachy {

/// Element types. An op on two of them gives the later one.
enum class DType : uint8_t { boolean, uint8, int64, bfloat16, float32, float64 };

constexpr bool is_floating(DType dtype) { return dtype >= DType::bfloat16; }

/// Bytes per element.
constexpr size_t size_of(DType dtype) {
  constexpr size_t kSizes[] = {1, 1, 8, 2, 4, 8};
  return kSizes[static_cast<size_t>(dtype)];
}

constexpr std::string_view to_string(DType dtype) {
  constexpr std::string_view kNames[] = {"bool", "uint8", "int64", "bfloat16", "float32", "float64"};
  return kNames[static_cast<size_t>(dtype)];
}

/// The C++ types that are stored as they are. bfloat16 has none: read and write it as float.
template <class T>
concept Element = std::is_same_v<T, bool> || std::is_same_v<T, uint8_t> || std::is_same_v<T, int64_t> ||
    std::is_same_v<T, float> || std::is_same_v<T, double>;

template <Element T>
inline constexpr DType dtype_of = std::is_same_v<T, bool>      ? DType::boolean
                                  : std::is_same_v<T, uint8_t> ? DType::uint8
                                  : std::is_same_v<T, int64_t> ? DType::int64
                                  : std::is_same_v<T, float>   ? DType::float32
                                                               : DType::float64;

}  // namespace tachy
