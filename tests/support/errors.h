#pragma once

#include <doctest/doctest.h>

#include <string>

#include <tachy/core/error.h>

namespace tachy::testing {

/// Returns the message of the tachy::Error that `action` throws.
template <class Action>
std::string error_of(Action&& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "(nothing was thrown)";
}

inline void check_mentions(const std::string& text, const std::string& part) {
  CHECK_MESSAGE(text.find(part) != std::string::npos, "\"", text, "\" does not mention \"", part, "\"");
}

}  // namespace tachy::testing

/// Checks that `expression` throws a tachy::Error whose message contains `part`.
#define CHECK_ERROR(expression, part) \
  ::tachy::testing::check_mentions(::tachy::testing::error_of([&] { static_cast<void>(expression); }), part)
