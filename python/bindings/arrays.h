#pragma once

#include <array>
#include <mutex>
#include <utility>

#include <tachy/core/tensor.h>

#include "common.h"

// Tensors to and from the arrays of other libraries, by the buffer protocol and DLPack. Integers that tachy
// has no type for become int64, and float16 becomes float32. Everything here needs the GIL.
namespace tachy::python {

inline constexpr std::array kAllTypes{DType::boolean,  DType::uint8,   DType::int64,
                                      DType::bfloat16, DType::float32, DType::float64};

/// Deletes a holder of Python objects. A thread without the GIL leaves that to the interpreter, since waiting
/// for the GIL while the engine holds a lock could deadlock.
template <class Holder>
void delete_with_gil(Holder* holder) {
  if (Py_IsInitialized() == 0) return;
  if (PyGILState_Check() != 0) {
    delete holder;
    return;
  }
  static std::mutex mutex;
  static std::vector<Holder*> waiting;
  const auto delete_waiting = [](void* /*unused*/) {
    std::unique_lock lock(mutex);
    const std::vector<Holder*> holders = std::exchange(waiting, {});
    lock.unlock();
    for (const Holder* each : holders) delete each;
    return 0;
  };
  const std::lock_guard lock(mutex);
  waiting.push_back(holder);
  Py_AddPendingCall(delete_waiting, nullptr);
}

/// The module numpy.
nb::handle numpy();

/// Whether the object is another library's array or scalar, such as NumPy's or PyTorch's.
bool is_array(nb::handle object);

/// A contiguous copy of an array, a number or nested lists. Inside compile() it is a constant of the program.
Tensor copy_of_array(nb::handle object);

/// What an op gets in place of an array: a copy that is weakly typed if it is float64.
Tensor operand_from_array(nb::handle object);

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
