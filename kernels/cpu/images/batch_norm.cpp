// Batch norm on rows of channels. It is memory-bound, so plain loops suffice. Sums are taken over fixed
// blocks of rows and combined in order, in float64.

#include <array>

#include <tachy/kernels/cpu/images/normaliser.h>
#include <tachy/kernels/cpu/thread_pool.h>

namespace tachy::cpu {
namespace {

using detail::NormAttrs;

struct Rows {
  explicit Rows(const Layout& x)
      : channels(x.shape[1]),
        count(x.numel() / channels),
        per_block(std::clamp<int64_t>((1 << 16) / channels, 1, 512)),
        blocks(divide_up(count, per_block)) {}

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

/// Stages the operands in image_layouts() for the kernel `make(T())`, where T is the compute type.
template <class Make>
KernelPtr bind_on_rows(const OpCall& call, const Make& make) {
  const DType dtype = compute_type(call.inputs.front().dtype);
  return staged(call, image_layouts(call, dtype), dtype == DType::float64 ? make(0.0) : make(0.0F));
}

template <class T>
void moments(const Rows& rows, const T* x, T* sums, double* mean, double* variance) {
  const int64_t channels = rows.channels;
  // Sum the differences from a block's first row, so that a large mean does not cancel the variance away.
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
void normalise(const Rows& rows, Normaliser<T>& normaliser, Operands x, T* /*sums*/) {
  rows.in_blocks([norm = normaliser.prepare(x, 1), channels = rows.channels, in = x.at<T>(0),
                  addend = x.at<T>(5),
                  out = x.at<T>(kAddend ? 6 : 5)](int64_t /*block*/, int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; row += channels) {
#pragma GCC ivdep
      for (int64_t c = 0; c < channels; ++c) {
        const T y = kAddend ? norm(in[row + c], c) + addend[row + c] : norm(in[row + c], c);
        out[row + c] = kRelu ? rectified(y) : y;
      }
    }
  });
}

template <class T, bool kRelu, bool kAddend>
void gradients(const Rows& rows, Normaliser<T>& normaliser, Operands operands, T* sums) {
  const ChannelNorm<T> norm = normaliser.prepare(operands, 1);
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
  // The second pass's coefficients overwrite the first block's sums.
  T* shift = sums;
  T* slope = sums + channels;
  for (int64_t c = 0; c < channels; ++c) {
    double total = 0;
    double products = 0;
    for (int64_t block = 0; block < rows.blocks; ++block) {
      total += sums[2 * block * channels + c];
      products += sums[(2 * block + 1) * channels + c];
    }
    const double inverse = normaliser.inverse[c];
    const double weight_gradient = (products - normaliser.mean_rest[c] * total) * inverse;
    outputs.at<double>(1)[c] = weight_gradient;
    outputs.at<double>(2)[c] = total;
    slope[c] = static_cast<T>(weight_gradient * inverse / rows.count);
    shift[c] = static_cast<T>(total / rows.count - normaliser.mean_rest[c] * slope[c]);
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

template <class T, bool kRelu, bool kAddend>
constexpr std::array kPasses{normalise<T, kRelu, kAddend>, gradients<T, kRelu, kAddend>};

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
  const bool is_grad = &call.op == &detail::ops::norm_grad;
  return bind_on_rows(call, [&]<class T>(T) {
    // The flags are template arguments, so that the loops have no branch and vectorise.
    constexpr std::array kByFlags{kPasses<T, false, false>, kPasses<T, false, true>, kPasses<T, true, false>,
                                  kPasses<T, true, true>};
    const auto run = [rows, pass = kByFlags[2 * attrs.relu + attrs.addend][is_grad],
                      normaliser = Normaliser<T>{rows.channels, attrs.epsilon}](Operands x,
                                                                                void* workspace) mutable {
      pass(rows, normaliser, x, static_cast<T*>(workspace));
    };
    return make_kernel(is_grad ? 2 * rows.blocks * rows.channels * sizeof(T) : 0, run);
  });
}

}  // namespace tachy::cpu
