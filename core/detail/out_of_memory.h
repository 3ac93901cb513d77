#pragma once

#include <tachy/core/error.h>

namespace tachy {

/// A device has too little memory for what was asked.
class OutOfMemoryError : public InputError {
 public:
  using InputError::InputError;
};

}  // namespace tachy
