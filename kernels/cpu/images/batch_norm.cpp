// Batch norm on rows of channels. Memory bounds its speed, so plain loops serve. Sums are taken over fixed
// blocks of rows and combined in order, in float64.

#include <tachy/core/ops/image_schema.h>
#include <tachy/kernels/common/elements.h>
#include <tachy/kernels/cpu/images/normaliser.h>
#include <tachy/kernels/cpu/simd/wide.h>
#include <tachy/kernels/cpu/thread_pool.h>

namespace tachy::cpu {
namespace {

using detail::NormAttrs;

struct Rows {
  explicit Rows(const Layout& x)
      : channels(x.shape[1]),
        count(x.numel() / channels),
        per_block(std::clamp<int64_t>((1 << 16) / channels, 1, 512)),
        blocks((count + per_block - 1) / per_block) {}

  /// Calls `task(block, first element, end)` for each block.
  template <class Task>
  void in_blocks(const Task& task) const {
    parallel_ranges(blocks, (1 << 15) / (per_block * channels) + 1, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        with_wide_vectors([task, i, first = i * per_block * channels,
                           last = std::min(count, (i + 1) * per_block) * channels] { task(i, first, last); });
      }
    });
  }

  int64_t channels;
  int64_t count;
  int64_t per_block;
  int64_t blocks;
};

/// Binds `make(T())`, which takes images in that type with their channels last, and vectors in float64.
template <class Make>
KernelPtr bind_on_rows(const OpCall& call, const Make& make) {
  const DType dtype = compute_type(call.inputs.front().dtype);
  std::vector<Layout> wanted;
  for (const auto* layouts : {&call.inputs, &call.outputs}) {
    for (const Layout& x : *layouts)
      wanted.push_back(x.rank() > 1 ? detail::channels_last(x.shape, dtype)
                                    : Layout::dense(x.shape, DType::float64));
  }
  return staged(call, wanted, dtype == DType::float64 ? make(0.0) : make(0.0F));
}

template <class T>
void moments(const Rows& rows, const T* x, T* sums, double* mean, double* variance) {
  const int64_t channels = rows.channels;
  // Around a block's first row, so that a large mean does not cancel the variance away.
  rows.in_blocks([=](int64_t block, int64_t begin, int64_t end) {
    T* total = sums + 2 * block * channels;
    T* squares = total + channels;
    std::fill_n(total, 2 * channels, 0);
    for (int64_t row = begin; row < end; row += channels) {
#pragma GCC ivdep
      for (int64_t c = 0; c < channels; ++c) {
        const T d = x[row + c] - x[begin + c];
        total[c] += d;
        squares[c] += d * d;
      }
    }
  });
  for (int64_t c = 0; c < channels; ++c) {
    double total = 0;
    double squares = 0;
    double block_squares = 0;
    for (int64_t block = 0; block < rows.blocks; ++block) {
      const auto count = static_cast<double>(std::min(rows.per_block, rows.count - block * rows.per_block));
      const double shift = static_cast<double>(x[block * rows.per_block * channels + c]) - x[c];
      const double own = sums[2 * block * channels + c];
      block_squares += sums[(2 * block + 1) * channels + c];
      total += own + count * shift;
      squares += sums[(2 * block + 1) * channels + c] + shift * (2 * own + count * shift);
    }
    // The rare channel whose squares overflowed T, or whose first rows are outliers, is summed again.
    if (!std::isfinite(squares) || block_squares > 64 * (squares - total * total / rows.count)) {
      total = squares = 0;
      for (int64_t row = 0; row < rows.count; ++row) {
        const double d = static_cast<double>(x[row * channels + c]) - x[c];
        total += d;
        squares += d * d;
      }
    }
    const double offset = total / rows.count;
    mean[c] = x[c] + offset;
    variance[c] = rectified(squares / rows.count - offset * offset);
  }
}

template <class T, bool kRelu, bool kAddend>
void gradients(const Rows& rows, const Normaliser<T>& normaliser, Operands operands, T* sums) {
  const auto norm = normaliser.view();
  const int64_t channels = rows.channels;
  const T* x = operands.at<T>(0);
  const T* incoming = operands.at<T>(5);
  const T* addend = operands.at<T>(6);
  const Operands outputs{operands.addresses + (kAddend ? 7 : 6)};
  const auto gated = [=](int64_t at, int64_t c) {
    const T g = incoming[at];
    return kRelu && norm(x[at], c) <= 0 ? 0 : g;
  };
  rows.in_blocks([=](int64_t block, int64_t begin, int64_t end) {
    T* total = sums + 2 * block * channels;
    T* products = total + channels;
    std::fill_n(total, 2 * channels, 0);
    for (int64_t row = begin; row < end; row += channels) {
#pragma GCC ivdep
      for (int64_t c = 0; c < channels; ++c) {
        const T g = gated(row + c, c);
        total[c] += g;
        products[c] += g * norm.centred(x[row + c], c);
      }
    }
  });
  // The first block's sums give way to what the second pass needs.
  T* shift = sums;
  T* slope = sums + channels;
  for (int64_t c = 0; c < channels; ++c) {
    double total = 0;
    double products = 0;
    for (int64_t block = 0; block < rows.blocks; ++block) {
      total += sums[2 * block * channels + c];
      products += sums[(2 * block + 1) * channels + c];
    }
    const double inverse = normaliser.inverse(c);
    const double weight_gradient = (products - normaliser.mean_rest(c) * total) * inverse;
    outputs.at<double>(1)[c] = weight_gradient;
    outputs.at<double>(2)[c] = total;
    slope[c] = static_cast<T>(weight_gradient * inverse / rows.count);
    shift[c] = static_cast<T>(total / rows.count - normaliser.mean_rest(c) * slope[c]);
  }
  rows.in_blocks([=, out = outputs.at<T>(0)](int64_t /*block*/, int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; row += channels) {
#pragma GCC ivdep
      for (int64_t c = 0; c < channels; ++c) {
        const T own = (gated(row + c, c) - shift[c] - norm.centred(x[row + c], c) * slope[c]) * norm.scale[c];
        out[row + c] = kAddend ? own + addend[row + c] : own;
      }
    }
  });
}

}  // namespace

KernelPtr bind_channel_moments(const OpCall& call) {
  const Rows rows(call.inputs.front());
  return bind_on_rows(call, [&]<class T>(T) {
    return make_kernel(2 * rows.blocks * rows.channels * sizeof(T), [rows](Operands x, void* workspace) {
      moments(rows, x.at<T>(0), static_cast<T*>(workspace), x.at<double>(1), x.at<double>(2));
    });
  });
}

KernelPtr bind_batch_norm(const OpCall& call) {
  const Rows rows(call.inputs.front());
  const NormAttrs attrs = call.attrs.as<NormAttrs>();
  return bind_on_rows(call, [&]<class T>(T) {
    return make_kernel(
        [rows, attrs, normaliser = Normaliser<T>(rows.channels, attrs.epsilon)](Operands x) mutable {
          normaliser.prepare(x, 1);
          with_flags(attrs.relu, attrs.addend, [&](auto relu, auto adds) {
            rows.in_blocks([relu, adds, norm = normaliser.view(), channels = rows.channels, in = x.at<T>(0),
                            addend = x.at<T>(5),
                            out = x.at<T>(adds ? 6 : 5)](int64_t /*block*/, int64_t begin, int64_t end) {
              for (int64_t row = begin; row < end; row += channels) {
#pragma GCC ivdep
                for (int64_t c = 0; c < channels; ++c) {
                  const T y = adds ? norm(in[row + c], c) + addend[row + c] : norm(in[row + c], c);
                  out[row + c] = relu ? rectified(y) : y;
                }
              }
            });
          });
        });
  });
}

KernelPtr bind_batch_norm_grad(const OpCall& call) {
  const Rows rows(call.inputs.front());
  const NormAttrs attrs = call.attrs.as<NormAttrs>();
  return bind_on_rows(call, [&]<class T>(T) {
    return make_kernel(2 * rows.blocks * rows.channels * sizeof(T),
                       [rows, attrs, normaliser = Normaliser<T>(rows.channels, attrs.epsilon)](
                           Operands x, void* workspace) mutable {
                         normaliser.prepare(x, 1);
                         with_flags(attrs.relu, attrs.addend, [&](auto relu, auto adds) {
                           gradients<T, relu, adds>(rows, normaliser, x, static_cast<T*>(workspace));
                         });
                       });
  });
}

}  // namespace tachy::cpu
