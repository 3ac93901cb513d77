// The ops that have a CPU kernel.

#include <unordered_map>

#include <tachy/core/detail/fail.h>
#include <tachy/core/ops/attention.h>
#include <tachy/core/ops/flip.h>
#include <tachy/core/ops/group_norm.h>
#include <tachy/core/ops/pool.h>
#include <tachy/core/ops/quantile_huber.h>
#include <tachy/core/ops/softmax.h>
#include <tachy/kernels/common/norms.h>
#include <tachy/kernels/common/recurrence.h>
#include <tachy/kernels/cpu/images/activated_norm.h>
#include <tachy/kernels/cpu/images/packed_conv.h>
#include <tachy/kernels/cpu/kernel.h>
#include <tachy/kernels/cpu/ops/formulas.h>
#include <tachy/kernels/cpu/ops/matmul.h>
#include <tachy/kernels/cpu/row_program.h>

namespace tachy::cpu {

// bind_NAME() makes the kernel of ops::NAME. For a row SOME, only the calls that `fits` accepts have one.
// clang-format off
#define TACHY_CPU_OPS(ALL, SOME) \
  TACHY_PRIMITIVES(ALL) \
  ALL(activated_group_norm) \
  ALL(activated_group_norm_grad) \
  ALL(activated_norm) \
  ALL(activated_norm_grad) \
  ALL(argsort) \
  SOME(attention, detail::AttentionSizes::fit_kernels) \
  SOME(attention_grad, detail::AttentionSizes::fit_kernels) \
  ALL(avg_pool2d) \
  ALL(avg_unpool2d) \
  ALL(by_rows) \
  ALL(channel_moments) \
  SOME(cross_entropy, fits_softmax_kernels) \
  SOME(cross_entropy_grad, fits_softmax_kernels) \
  SOME(flip, fits_flip_kernel) \
  SOME(group_norm, fits_group_norm_kernels) \
  SOME(group_norm_grad, fits_group_norm_kernels) \
  SOME(gru, fits_recurrent_kernels) \
  SOME(gru_grad, fits_recurrent_kernels) \
  ALL(joined_elementwise) \
  SOME(log_softmax, fits_softmax_kernels) \
  SOME(log_softmax_grad, fits_softmax_kernels) \
  SOME(lstm, fits_recurrent_kernels) \
  SOME(lstm_grad, fits_recurrent_kernels) \
  SOME(max_pool2d, fits_max_pool_kernels) \
  SOME(max_unpool2d, fits_max_pool_kernels) \
  ALL(mean) \
  ALL(mean_square) \
  SOME(norm, fits_norm_kernels) \
  SOME(norm_grad, fits_norm_kernels) \
  ALL(one_hot) \
  ALL(pack_conv2d) \
  ALL(pack_panels) \
  SOME(quantile_huber, fits_quantile_huber_kernel) \
  SOME(sgd_update, fits_sgd_kernel) \
  SOME(softmax, fits_softmax_kernels) \
  SOME(softmax_grad, fits_softmax_kernels) \
  ALL(take) \
  ALL(unslice)
// clang-format on

#define TACHY_DECLARE(name, ...) KernelPtr bind_##name(const OpCall& call);
TACHY_CPU_OPS(TACHY_DECLARE, TACHY_DECLARE)
#undef TACHY_DECLARE

bool fits_flip_kernel(const OpCall& call);
bool fits_group_norm_kernels(const OpCall& call);
bool fits_max_pool_kernels(const OpCall& call);
bool fits_quantile_huber_kernel(const OpCall& call);
bool fits_sgd_kernel(const OpCall& call);
bool fits_softmax_kernels(const OpCall& call);

namespace {

struct Binder {
  KernelPtr (*bind)(const OpCall&);
  bool (*fits)(const OpCall&) = nullptr;
};

const Binder* binder_of(const OpCall& call) {
#define TACHY_ENTRY(name, ...) {&detail::ops::name, {bind_##name, __VA_ARGS__}},
  static const auto* const binders =
      new std::unordered_map<const detail::OpDef*, Binder>{TACHY_CPU_OPS(TACHY_ENTRY, TACHY_ENTRY)};
#undef TACHY_ENTRY
  const auto found = binders->find(&call.op);
  return found == binders->end() ? nullptr : &found->second;
}

}  // namespace

bool can_bind(const OpCall& call) {
  const Binder* binder = binder_of(call);
  return binder != nullptr && (binder->fits == nullptr || binder->fits(call));
}

KernelPtr bind_kernel(const OpCall& call) {
  if (call.op.has(detail::kElementwise)) return bind_elementwise(call);
  const Binder* binder = binder_of(call);
  if (binder == nullptr) detail::fail("{}: the CPU has no kernel for it", call.op.name);
  return binder->bind(call);
}

}  // namespace tachy::cpu
