#pragma once

#include <stdexcept>

namespace tachy {

/// Any failure that tachy reports. The message names the cause.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// Invalid input from the caller: wrong shapes, an unknown name, a value out of range, a damaged file.
class InputError : public Error {
 public:
  using Error::Error;
};

/// An index that does not fit the tensor: out of range, one too many, or of the wrong type or shape.
class IndexingError : public InputError {
 public:
  using InputError::InputError;
};

/// A device has too little memory for an allocation.
class OutOfMemoryError : public InputError {
 public:
  using InputError::InputError;
};

}  // namespace tachy
