// Attention and its gradient: where each head's operands lie, and how the threads share the tiles.

#include <array>

#include <tachy/kernels/cpu/images/conv.h>
#include <tachy/kernels/cpu/kernel.h>
#include <tachy/kernels/cpu/simd/attention.h>
#include <tachy/kernels/cpu/thread_pool.h>

namespace tachy::cpu {
namespace {

using detail::AttentionSizes;

/// The layouts that the kernels need: floats in dense rows, and a mask of floats or bools with any strides.
std::vector<Layout> attention_layouts(const OpCall& call) {
  const int mask = AttentionSizes(call).position(detail::kScoreMask);
  std::vector<Layout> layouts = operand_layouts(call);
  for (int i = 0; i < std::ssize(layouts); ++i) {
    Layout& x = layouts[i];
    const bool fits = i == mask ? x.dtype == DType::boolean || x.dtype == DType::float32
                                : x.dtype == DType::float32 && (x.shape[-1] == 1 || x.strides[-1] == 1);
    if (!fits) x = Layout::dense(x.shape, DType::float32);
  }
  return layouts;
}

class TiledAttention {
 public:
  TiledAttention(const OpCall& call, const std::vector<Layout>& layouts)
      : n_(call), shape_(call.outputs[0].shape), scratch_floats_(kernels_.scratch_floats(n_)) {
    for (int i = 0; i < detail::kAttentionOperands; ++i) {
      if (n_.position(i) >= 0)
        strides_[i] = detail::broadcast_strides(layouts[n_.position(i)], shape_.rank());
    }
    mask_is_bool_ = n_.has_mask && layouts[detail::kScoreMask].dtype == DType::boolean;
    // A head is cut only if there are too few to share. The cuts fix the order of the sums, so they follow
    // from the sizes alone.
    constexpr int64_t kEnoughTasks = 16;
    stripes_ = std::bit_floor<uint64_t>(std::max<int64_t>(
        std::min({divide_up(kEnoughTasks, n_.heads), query_blocks() / 2, n_.keys / (4 * kTileKeys)}), 1));
    const int64_t tasks = n_.heads * (n_.is_grad ? stripes_ : query_blocks());
    const int64_t work = std::max<int64_t>(n_.queries, 4) * n_.keys * (n_.key_size + n_.value_size);
    slots_ = n_.heads * work < (1 << 18) ? 1 : std::min<int64_t>(num_threads(), tasks);
  }

  size_t workspace_bytes() const { return slots_ * scratch_floats_ * sizeof(float); }

  void operator()(Operands x, void* workspace) const {
    auto* const scratch = static_cast<float*>(workspace);
    n_.is_grad ? backward(x, scratch) : forward(x, scratch);
  }

 private:
  int64_t query_blocks() const { return divide_up(n_.queries, kTileQueries); }

  /// Later queries see more keys under causality, so they start first.
  void forward(Operands x, float* scratch) const {
    const int64_t blocks = query_blocks();
    in_slots(slots_, n_.heads * blocks, [&](int64_t slot, int64_t task) {
      kernels_.forward(head_of(x, task / blocks), (blocks - 1 - task % blocks) * kTileQueries,
                       scratch + slot * scratch_floats_);
    });
  }

  /// A head's blocks of queries are dealt to stripes, and so are its blocks of keys. Each round pairs the
  /// stripes anew, so that no two tasks add to the same rows of a gradient.
  void backward(Operands x, float* scratch) const {
    for (int64_t round = 0; round < stripes_; ++round) {
      in_slots(slots_, n_.heads * stripes_, [&](int64_t slot, int64_t task) {
        const AttentionHead head = head_of(x, task / stripes_);
        const int64_t stripe = task % stripes_;
        if (round == 0) {
          clear(head[detail::kQueriesGrad], n_.queries, n_.key_size, kTileQueries, stripe);
          clear(head[detail::kKeysGrad], n_.keys, n_.key_size, kTileKeys, stripe);
          clear(head[detail::kValuesGrad], n_.keys, n_.value_size, kTileKeys, stripe);
        }
        for (int64_t query = stripe * kTileQueries; query < n_.queries; query += stripes_ * kTileQueries) {
          kernels_.backward(head, query, (stripe + round) % stripes_ * kTileKeys, stripes_ * kTileKeys,
                            scratch + slot * scratch_floats_);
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
    Shape position = shape_;
    for (int axis = shape_.rank() - 3; axis >= 0; index /= shape_[axis--])
      position[axis] = index % shape_[axis];
    AttentionHead head{n_, {}, {}};
    for (int i = 0; i < detail::kAttentionOperands; ++i) {
      const Shape& strides = strides_[i];
      if (strides.rank() == 0) continue;
      int64_t offset = 0;
      for (int axis = 0; axis + 2 < shape_.rank(); ++axis) offset += position[axis] * strides[axis];
      if (i == detail::kScoreMask) {
        head.mask = {x.at<std::byte>(i) + offset * (mask_is_bool_ ? 1 : sizeof(float)), strides[-2],
                     strides[-1], mask_is_bool_};
      } else {
        head.matrices[i] = {x.at<float>(n_.position(i)) + offset, strides[-2]};
      }
    }
    return head;
  }

  const AttentionKernels& kernels_ = attention_kernels();
  AttentionSizes n_;
  /// All but its last two axes count the heads.
  Shape shape_;
  size_t scratch_floats_;
  /// Empty for an operand that the call lacks.
  std::array<Shape, detail::kAttentionOperands> strides_;
  bool mask_is_bool_;
  int64_t stripes_;
  int64_t slots_;
};

}  // namespace

KernelPtr bind_attention(const OpCall& call) {
  const std::vector<Layout> layouts = attention_layouts(call);
  const TiledAttention tiled(call, layouts);
  return staged(call, layouts, make_kernel(tiled.workspace_bytes(), tiled));
}

KernelPtr bind_attention_grad(const OpCall& call) { return bind_attention(call); }

}  // namespace tachy::cpu
