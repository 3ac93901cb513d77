#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace tachy::detail {

/// The one of `valid` that `name` is most likely a slip for. `valid` must not be empty.
const std::string& nearest_name(std::string_view name, const std::vector<std::string>& valid);

/// Throws an InputError such as: unknown activation 'rleu'; did you mean 'relu'? (known: relu, tanh)
[[noreturn]] void refuse_name(std::string_view kind, std::string_view name,
                              const std::vector<std::string>& valid);

/// The position of `name` in `valid`, or refuse_name().
size_t index_of_name(std::string_view kind, std::string_view name, const std::vector<std::string>& valid);

/// Whether JSON and TOML can hold it. The name of a file need not be.
bool is_utf8(const std::string& text);

}  // namespace tachy::detail
