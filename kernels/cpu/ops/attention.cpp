// Attention and its gradient: where each head's operands lie, and how the threads share the tiles.

#include <bit>

#include <tachy/kernels/common/attention.h>
#include <tachy/kernels/cpu/kernel.h>
#include <tachy/kernels/cpu/simd/attention.h>
#include <tachy/kernels/cpu/slots.h>
#include <tachy/kernels/cpu/thread_pool.h>

namespace tachy::cpu {
namespace {

using detail::AttentionSizes;

class TiledAttention {
 public:
  explicit TiledAttention(const OpCall& call)
      : n_(call), operands_(call), scratch_floats_(kernels_.scratch_floats(n_)) {
    // A head is cut only if there are too few to share. The cuts fix the order of the sums, so they follow
    // from the sizes alone.
    constexpr int64_t kEnoughTasks = 16;
    stripes_ = std::bit_floor<uint64_t>(std::max<int64_t>(
        std::min({divide_up(kEnoughTasks, n_.heads), query_blocks() / 2, n_.keys / (4 * kTileKeys)}), 1));
    tasks_ = n_.heads * (n_.is_grad ? stripes_ : query_blocks());
    const int64_t work =
        n_.heads * std::max<int64_t>(n_.queries, 4) * n_.keys * (n_.key_size + n_.value_size);
    slots_ = work < (1 << 18) ? 1 : std::min<int64_t>(num_threads(), tasks_);
  }

  const std::vector<Layout>& layouts() const { return operands_.layouts; }
  size_t workspace_bytes() const { return slots_ * scratch_floats_ * sizeof(float); }

  void operator()(Operands x, void* workspace) const {
    auto* const scratch = static_cast<float*>(workspace);
    n_.is_grad ? backward(x, scratch) : forward(x, scratch);
  }

 private:
  int64_t query_blocks() const { return divide_up(n_.queries, kTileQueries); }

  /// Calls `task(i, scratch)` for each task. Neighbouring heads share cache lines and pages, so a thread
  /// takes a run of them.
  template <class Task>
  void share_tasks(float* workspace, const Task& task) const {
    const int64_t run = std::max<int64_t>(tasks_ / (8 * slots_), 1);
    in_slots(slots_, divide_up(tasks_, run), [&](int64_t slot, int64_t index) {
      for (int64_t i = index * run; i < std::min((index + 1) * run, tasks_); ++i)
        task(i, workspace + slot * scratch_floats_);
    });
  }

  /// Later queries see more keys under causality, so they start first.
  void forward(Operands x, float* workspace) const {
    const int64_t blocks = query_blocks();
    share_tasks(workspace, [&](int64_t task, float* scratch) {
      kernels_.forward(head_of(x, task / blocks), (blocks - 1 - task % blocks) * kTileQueries, scratch);
    });
  }

  /// A head's blocks of queries are dealt to stripes, and so are its blocks of keys. Each round pairs the
  /// stripes anew, so that no two tasks add to the same rows of a gradient.
  void backward(Operands x, float* workspace) const {
    for (int64_t round = 0; round < stripes_; ++round) {
      share_tasks(workspace, [&](int64_t task, float* scratch) {
        const AttentionHead head = head_of(x, task / stripes_);
        const int64_t stripe = task % stripes_;
        if (round == 0) {
          clear(head[detail::kQueriesGrad], n_.queries, n_.key_size, kTileQueries, stripe);
          clear(head[detail::kKeysGrad], n_.keys, n_.key_size, kTileKeys, stripe);
          clear(head[detail::kValuesGrad], n_.keys, n_.value_size, kTileKeys, stripe);
        }
        for (int64_t query = stripe * kTileQueries; query < n_.queries; query += stripes_ * kTileQueries) {
          kernels_.backward(head, query, (stripe + round) % stripes_ * kTileKeys, stripes_ * kTileKeys,
                            scratch);
        }
      });
    }
  }

  void clear(HeadMatrix gradient, int64_t rows, int64_t size, int64_t block, int64_t stripe) const {
    for (int64_t first = stripe * block; first < rows; first += stripes_ * block) {
      for (int64_t row = first; row < std::min(first + block, rows); ++row)
        std::fill_n(gradient.row(row), size, 0);
    }
  }

  AttentionHead head_of(Operands x, int64_t index) const {
    const Shape& heads = operands_.heads;
    Shape position = heads;
    for (int axis = heads.rank() - 3; axis >= 0; index /= heads[axis--]) position[axis] = index % heads[axis];
    AttentionHead head{n_, {}, {}};
    for (int i = 0; i < detail::kAttentionOperands; ++i) {
      const int address = n_.position(i);
      if (address < 0) continue;
      const Shape& strides = operands_.strides[i];
      int64_t offset = 0;
      for (int axis = 0; axis + 2 < heads.rank(); ++axis) offset += position[axis] * strides[axis];
      if (i == detail::kScoreMask) {
        head.mask = {x.at<std::byte>(i) + offset * (operands_.mask_is_bool ? 1 : sizeof(float)), strides[-2],
                     strides[-1], operands_.mask_is_bool};
      } else {
        head.matrices[i] = {x.at<float>(address) + offset, strides[-2]};
      }
    }
    return head;
  }

  const AttentionKernels& kernels_ = attention_kernels();
  AttentionSizes n_;
  AttentionOperands operands_;
  size_t scratch_floats_;
  int64_t stripes_;
  int64_t tasks_;
  int64_t slots_;
};

}  // namespace

KernelPtr bind_attention(const OpCall& call) {
  const OpCall compact = with_compact_mask(call);
  const TiledAttention tiled(compact);
  return staged(compact, tiled.layouts(), make_kernel(tiled.workspace_bytes(), tiled));
}

KernelPtr bind_attention_grad(const OpCall& call) { return bind_attention(call); }

}  // namespace tachy::cpu
