#include "support/tensors.h"

#include <malloc.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstdlib>
#include <new>

#include <tachy/core/cpu.h>
#include <tachy/kernels/cpu/allocator.h>

// Defined only under a sanitizer, which replaces malloc() and so makes mallinfo2() useless.
// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" [[gnu::weak]] size_t __sanitizer_get_current_allocated_bytes();

namespace {

std::atomic<int64_t> allocations = 0;

}  // namespace

void* operator new(size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  ++allocations;
  return std::malloc(std::max<size_t>(bytes, 1));
}

void* operator new(size_t bytes) {
  void* block = operator new(bytes, std::nothrow);
  if (block == nullptr) throw std::bad_alloc();
  return block;
}

void operator delete(void* block) noexcept { std::free(block); }
void operator delete(void* block, size_t /*bytes*/) noexcept { std::free(block); }

namespace tachy::testing {

void check_close(const Tensor& actual, const std::vector<double>& expected, double tolerance) {
  const std::vector<double> values = actual.to_vector<double>();
  REQUIRE(values.size() == expected.size());
  const auto found = std::ranges::mismatch(values, expected, [&](double a, double b) {
    return std::isfinite(b) ? std::abs(a - b) <= tolerance * (1 + std::abs(b))
                            : a == b || (std::isnan(a) && std::isnan(b));
  });
  const auto value = found.in1;
  const auto wanted = found.in2;
  const bool all_close = value == values.end();
  CHECK_MESSAGE(all_close, "element ", value - values.begin(), " is ", *value, " and not ", *wanted,
                ": off by ", *value - *wanted);
}

void check_close(const Tensor& actual, const Tensor& expected, double tolerance) {
  REQUIRE(to_string(actual.shape()) == to_string(expected.shape()));
  check_close(actual, expected.to_vector<double>(), tolerance);
}

bool identical(const Tensor& a, const Tensor& b) {
  if (a.shape() != b.shape() || a.dtype() != b.dtype()) return false;
  if (!is_floating(a.dtype())) return a.to_vector<int64_t>() == b.to_vector<int64_t>();
  return std::ranges::equal(a.to_vector<double>(), b.to_vector<double>(), [](double x, double y) {
    return std::isnan(x) ? std::isnan(y) : x == y && std::signbit(x) == std::signbit(y);
  });
}

bool identical(const std::vector<Tensor>& a, const std::vector<Tensor>& b) {
  return std::ranges::equal(a, b, [](const Tensor& x, const Tensor& y) { return identical(x, y); });
}

bool identical(const NamedTensors& a, const NamedTensors& b) {
  return std::ranges::equal(
      a, b, [](const auto& x, const auto& y) { return x.first == y.first && identical(x.second, y.second); });
}

void on_each_instruction_set(const std::function<void()>& body) {
  const std::string previous = instruction_set();
  for (const std::string& set : instruction_sets()) {
    CAPTURE(set);
    set_instruction_set(set);
    body();
  }
  set_instruction_set(previous);
}

int64_t allocations_in(const std::function<void()>& body) {
  const int64_t before = allocations;
  body();
  return allocations - before;
}

int64_t heap_bytes() {
  if (__sanitizer_get_current_allocated_bytes != nullptr)
    return static_cast<int64_t>(__sanitizer_get_current_allocated_bytes() - cpu::kept_bytes());
  const struct mallinfo2 heap = mallinfo2();
  return static_cast<int64_t>(heap.uordblks + heap.hblkhd - cpu::kept_bytes());
}

}  // namespace tachy::testing
