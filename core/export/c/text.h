#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include <tachy/core/dtype.h>

// How types, numbers and a user's text are spelled in C.
namespace tachy::detail::c99 {

std::string_view type_name(DType dtype);

/// A constant expression with exactly this value. For a real, it has the type `dtype`.
std::string real_literal(double value, DType dtype);
std::string integer_literal(int64_t value);
/// The literal of element `index` of an array.
std::string element_literal(const void* array, int64_t index, DType dtype);
/// An expression without the parentheses that enclose all of it, if any do.
std::string unparenthesised(const std::string& expression);

/// `text` as an identifier. Punctuation becomes an underscore, a byte beyond ASCII becomes its hexadecimal
/// digits, and a leading digit gets a prefix.
std::string identifier(std::string_view text);
/// Whether C, C++ or math.h may have a meaning of its own for an identifier.
bool is_reserved(const std::string& name);

/// `text` as a JSON string in ASCII, which cannot open or close a comment, form a trigraph or splice a line.
std::string comment_string(const std::string& text);

}  // namespace tachy::detail::c99
