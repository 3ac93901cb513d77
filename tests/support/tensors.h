#pragma once

#include <doctest/doctest.h>

#include <vector>

#include <tachy/core/autodiff.h>
#include <tachy/core/compile.h>
#include <tachy/core/ops.h>
#include <tachy/core/rng.h>

#include "support/errors.h"

namespace tachy::testing {

/// Checks that each element is within `tolerance` * (1 + |expected|), or is the same NaN or infinity.
void check_close(const Tensor& actual, const std::vector<double>& expected, double tolerance = 1e-6);
void check_close(const Tensor& actual, const Tensor& expected, double tolerance = 1e-6);

/// Whether the shapes, dtypes and bits are equal. All NaNs count as equal.
bool identical(const Tensor& a, const Tensor& b);
bool identical(const std::vector<Tensor>& a, const std::vector<Tensor>& b);
bool identical(const NamedTensors& a, const NamedTensors& b);

/// Runs `body` once on each instruction set that this machine has.
void on_each_instruction_set(const std::function<void()>& body);

/// Counts the calls of operator new during `body`, on all threads. Every new tensor makes at least one.
int64_t allocations_in(const std::function<void()>& body);

/// The bytes that are currently allocated with malloc(), less those kept for later tensors.
int64_t heap_bytes();

}  // namespace tachy::testing
