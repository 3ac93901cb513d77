#pragma once

#include <tachy/core/image_ops.h>
#include <tachy/core/tensor.h>

#include "common.h"

// Converts tensors, shapes, types and enums between Python and C++.
//
// These conversions throw an error that names the cause, where nanobind's own would list signatures. So they
// cannot select among overloads, and must not be used through try_cast(), std::pair, std::tuple or
// std::variant as an argument, which are noexcept. std::optional, std::vector and std::map are safe.
namespace tachy::python {

/// The Python class tachy.Tensor.
struct TensorObject {
  explicit TensorObject(Tensor given) : tensor(std::move(given)) {}
  TensorObject(const TensorObject&) = delete;
  TensorObject& operator=(const TensorObject&) = delete;
  ~TensorObject();

  Tensor tensor;
};

/// The Python class tachy.DType, which has one instance for each type.
struct DTypeObject {
  DType dtype;
};

/// The tensor in a tachy.Tensor, or null for any other object.
const Tensor* tensor_in(nb::handle object);
/// Makes `object`, a tachy.Tensor, refer to a parameter or a buffer, and be the Python object of it.
void hold_parameter(nb::handle object, const Tensor& parameter);
/// Whether the argument of to() is a device, and not a type.
bool names_device(nb::handle target);
/// Whether Convert<Operand> takes objects of this kind: a tensor, a number, an array or a sequence.
bool is_operand(nb::handle object);
/// Whether nothing but the running call refers to the object.
bool is_temporary(nb::handle object);
/// Raises a TypeError: "expected <wanted>, not <the object's type>".
[[noreturn]] void refuse_type(std::string_view wanted, nb::handle object);

/// "file:line" of the innermost Python frame outside the package.
std::string user_line();
/// Throws if this thread is recording, since `what`, such as "item()", needs the values of a tensor.
void require_values(std::string_view what);

/// `from` reads a T or throws, `to` makes its Python object, and `kName` is its annotation.
template <class T>
struct Convert;

template <class T>
concept Convertible = requires {
  Convert<T>::kName;
};

#define TACHY_CONVERT(Type, given, returned)                            \
  template <>                                                           \
  struct Convert<Type> {                                                \
    static constexpr auto kName = nb::detail::io_name(given, returned); \
    static Type from(nb::handle object);                                \
    static nb::object to(const Type& value);                            \
  }

/// An array, a list or a number is copied; see operand_from_array(). An undefined tensor becomes None. A
/// parameter always becomes the same Python object.
TACHY_CONVERT(Tensor, "tachy.typing.TensorLike", "tachy._core.Tensor");
TACHY_CONVERT(Operand, "tachy.typing.TensorLike", "tachy.typing.TensorLike");
TACHY_CONVERT(Shape, "tachy.typing.ShapeLike", "tuple[int, ...]");
TACHY_CONVERT(Axes, "tachy.typing.ShapeLike | None", "tuple[int, ...] | None");
TACHY_CONVERT(Size2, "tachy.typing.ShapeLike", "tuple[int, int]");
/// Also a name such as "float32", or a NumPy type.
TACHY_CONVERT(DType, "tachy.typing.DTypeLike", "tachy._core.DType");
/// None is the CPU.
TACHY_CONVERT(Device, "str", "str");

std::string text_from(nb::handle object);

/// An enum crosses as its name: `template <> struct Convert<Init> : ByName<Init, parse_init> {};`. Returning
/// one needs its to_string().
template <class Enum, Enum (*kParse)(std::string_view)>
struct ByName {
  static constexpr auto kName = nb::detail::const_name("str");
  static Enum from(nb::handle object) { return kParse(text_from(object)); }
  static nb::object to(Enum value) { return nb::cast(std::string(to_string(value))); }
};

TACHY_CONVERT(ImageLayout, "str", "str");
/// One name for all three passes, or a sequence of three.
TACHY_CONVERT(ConvAlgorithms, "str | collections.abc.Sequence[str]", "tuple[str, str, str]");

template <Convertible T>
struct Convert<std::optional<T>> {
  static constexpr auto kName = nb::detail::optional_name(Convert<T>::kName);
  static std::optional<T> from(nb::handle object) {
    return object.is_none() ? std::nullopt : std::optional<T>(Convert<T>::from(object));
  }
  static nb::object to(const std::optional<T>& value) { return value ? Convert<T>::to(*value) : nb::none(); }
};

/// The items of a list, a tuple or another iterable that is not a tensor, an array, a string or a dict.
nb::tuple items_of(nb::handle object);

template <Convertible T>
struct Convert<std::vector<T>> {
  static constexpr auto kName = nb::detail::io_name("collections.abc.Iterable", "list") +
                                nb::detail::const_name("[") + Convert<T>::kName + nb::detail::const_name("]");
  static std::vector<T> from(nb::handle object) {
    std::vector<T> values;
    for (const nb::handle item : items_of(object)) values.push_back(Convert<T>::from(item));
    return values;
  }
  static nb::object to(const std::vector<T>& values) {
    nb::list list;
    for (const T& value : values) list.append(Convert<T>::to(value));
    return list;
  }
};

template <Convertible T>
struct Convert<std::map<std::string, T>> {
  static constexpr auto kName = nb::detail::io_name("collections.abc.Mapping", "dict") +
                                nb::detail::const_name("[str, ") + Convert<T>::kName +
                                nb::detail::const_name("]");
  static std::map<std::string, T> from(nb::handle object) {
    if (!nb::hasattr(object, "items")) refuse_type("a dict", object);
    std::map<std::string, T> values;
    for (const nb::handle item : items_of(object.attr("items")()))
      values.emplace(text_from(item[0]), Convert<T>::from(item[1]));
    return values;
  }
  static nb::object to(const std::map<std::string, T>& values) {
    nb::dict dict;
    for (const auto& [name, value] : values) dict[nb::cast(name)] = Convert<T>::to(value);
    return dict;
  }
};

/// nanobind's type caster for a Convert<T>.
template <class T>
struct Caster {
  using Value = T;
  static constexpr auto Name = Convert<T>::kName;
  template <class Wanted>
  using Cast = nb::detail::movable_cast_t<Wanted>;

  template <class Wanted>
  static constexpr bool can_cast() {
    return true;
  }
  bool from_python(nb::handle source, uint32_t /*flags*/, nb::detail::cleanup_list* /*cleanup*/) {
    value.emplace(Convert<T>::from(source));
    return true;
  }
  static nb::handle from_cpp(const T& given, nb::rv_policy /*policy*/,
                             nb::detail::cleanup_list* /*cleanup*/) {
    return Convert<T>::to(given).release();
  }
  explicit operator T&() { return *value; }
  explicit operator T&&() { return std::move(*value); }

  std::optional<T> value;
};

}  // namespace tachy::python

namespace nanobind::detail {

template <tachy::python::Convertible T>
requires(!std::is_enum_v<T>) struct type_caster<T> : tachy::python::Caster<T> {
};
// The others are needed only to outrank nanobind's casters for enums and containers.
template <tachy::python::Convertible T>
struct type_caster<T, enable_if_t<std::is_enum_v<T>>> : tachy::python::Caster<T> {};
template <tachy::python::Convertible T>
struct type_caster<std::optional<T>> : tachy::python::Caster<std::optional<T>> {};
template <tachy::python::Convertible T>
struct type_caster<std::vector<T>> : tachy::python::Caster<std::vector<T>> {};
template <tachy::python::Convertible T>
struct type_caster<std::map<std::string, T>> : tachy::python::Caster<std::map<std::string, T>> {};

}  // namespace nanobind::detail
