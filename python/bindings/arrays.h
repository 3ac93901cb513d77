#pragma once

#include <array>
#include <functional>

#include <tachy/core/tensor.h>

#include "common.h"

// Tensors to and from the arrays of other libraries, by the buffer protocol and DLPack. Integers that tachy
// has no type for become int64, and float16 becomes float32. Everything here needs the GIL.
namespace tachy::python {

inline constexpr std::array kAllTypes{DType::boolean,  DType::uint8,   DType::int64,
                                      DType::bfloat16, DType::float32, DType::float64};

/// The module numpy.
nb::handle numpy();

/// Whether the object is another library's array or scalar, such as NumPy's or PyTorch's.
bool is_array(nb::handle object);

/// A contiguous copy of an array, a number or nested lists. Inside compile() it is a constant of the program.
Tensor copy_of_array(nb::handle object);

/// What an op gets in place of an array: a copy that is weakly typed if it is float64, unless
/// array_operand_hook() is set.
Tensor operand_from_array(nb::handle object);
/// If it is set, operand_from_array() on this thread returns what it returns, for arrays but not for numbers
/// and lists. compile() uses that to notice a captured array that changes.
std::function<Tensor(nb::handle)>& array_operand_hook();

/// A tensor on the array's own memory, which it keeps alive; it may be dropped without the GIL. It is weakly
/// typed if it is float64. An array that is read-only, needs converting, is not aligned or has a negative
/// stride is copied instead: the tensor's Storage::sharing is then null, and a write does not reach the
/// array.
Tensor borrow(nb::handle object);

/// Like borrow(), by DLPack, and not weakly typed.
Tensor from_dlpack(nb::handle object);
/// An object with the methods of DLPack, on the tensor's memory.
nb::object to_dlpack(const Tensor& tensor);

/// A copy as a NumPy array of the same type, except that bfloat16 becomes float32.
nb::object to_array(const Tensor& tensor);

}  // namespace tachy::python
