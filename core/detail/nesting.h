#pragma once

#include <string_view>

namespace tachy::detail {

/// Throws an InputError that names `source` if JSON or TOML text nests so deeply, by brackets or by dotted
/// keys, that a parser's recursion could overflow the stack.
void require_shallow(std::string_view text, std::string_view source);

}  // namespace tachy::detail
