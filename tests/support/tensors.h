#pragma once

#include <doctest/doctest.h>

#include <vector>

#include <tachy/core/autodiff.h>
#include <tachy/core/compile.h>
#include <tachy/core/ops.h>
#include <tachy/core/rng.h>

#include "support/errors.h"

namespace tachy::testing {

/// Each element is within `tolerance` * (1 + |expected|), or is the same NaN or infinity.
void check_close(const Tensor& actual, const std::vector<double>& expected, double tolerance = 1e-6);
void check_close(const Tensor& actual, const Tensor& expected, double tolerance = 1e-6);

/// Shape, type and every bit, but for which NaN it is.
bool identical(const Tensor& a, const Tensor& b);
bool identical(const std::vector<Tensor>& a, const std::vector<Tensor>& b);
bool identical(const NamedTensors& a, const NamedTensors& b);

/// Runs `body` once on each instruction set that this machine has.
void on_each_instruction_set(const std::function<void()>& body);

/// The calls of operator new that `body` makes, on any thread. Every new tensor takes at least one.
int64_t allocations_in(const std::function<void()>& body);

/// The bytes that malloc() has handed out and not got back.
int64_t heap_bytes();

}  // namespace tachy::testing
