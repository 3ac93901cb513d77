#pragma once

#include <fmt/core.h>

#include <utility>

#include <tachy/core/error.h>

namespace tachy::detail {

/// Throws an InputError with a formatted message.
template <class... Args>
[[noreturn]] void refuse(fmt::format_string<Args...> message, Args&&... args) {
  throw InputError(fmt::format(message, std::forward<Args>(args)...));
}

/// Throws an IndexingError with a formatted message.
template <class... Args>
[[noreturn]] void refuse_index(fmt::format_string<Args...> message, Args&&... args) {
  throw IndexingError(fmt::format(message, std::forward<Args>(args)...));
}

/// Throws an Error with a formatted message.
template <class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> message, Args&&... args) {
  throw Error(fmt::format(message, std::forward<Args>(args)...));
}

/// Prints "warning: <text>" on standard error, once for each text, and only on rank 0.
void warn_once(const std::string& text);

}  // namespace tachy::detail
