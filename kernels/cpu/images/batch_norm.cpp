// Batch norm, on operands that are all channels-last or all NCHW. A row is the channels of one pixel. In both
// layouts, sums are taken over fixed blocks of rows and combined in order, in float64.

#include <tachy/kernels/cpu/images/activation.h>
#include <tachy/kernels/cpu/images/channel_rows.h>

namespace tachy::cpu {
namespace {

using detail::NormAttrs;

template <class T>
const BatchNormPasses<T>& batch_norm_passes() {
  if constexpr (std::is_same_v<T, float>) {
    return batch_norm_kernels().floats;
  } else {
    return batch_norm_kernels().doubles;
  }
}

/// A few vectors of channels for each block, in the workspace. Blocks share no cache line.
template <class T>
struct BlockSums {
  enum Vector : uint8_t { kTerms, kProducts, kOrigins, kVectors };

  static size_t bytes(const ChannelRows& rows) {
    return rows.blocks * kVectors * round_up(rows.channels, kMaxLanes) * sizeof(T);
  }
  BlockSums(const ChannelRows& rows, void* workspace)
      : data(static_cast<T*>(workspace)),
        pitch(round_up(rows.channels, kMaxLanes)),
        per_block(rows.per_block) {}

  T* at(int64_t block, Vector vector) const { return data + (block * kVectors + vector) * pitch; }

  void add(const ChannelMatrices<T>& part, int64_t block, int64_t row, int64_t channel) const {
    T* terms = at(block, kTerms) + channel;
    T* products = at(block, kProducts) + channel;
    for (T* sums : {terms, products}) std::fill_n(sums, row == block * per_block ? part.columns : 0, 0);
    batch_norm_passes<T>().sums(part, terms, products);
  }

  T* data;
  int64_t pitch;
  int64_t per_block;
};

template <class T>
void channel_moments(const ChannelRows& rows, const T* x, const BlockSums<T>& sums, double* mean,
                     double* variance) {
  using Sums = BlockSums<T>;
  // Sum the differences from a block's first row, so that a large mean does not cancel the variance away.
  rows.in_blocks(rows.matrices(x), rows.per_block,
                 [&](ChannelMatrices<T> part, int64_t block, int64_t row, int64_t channel) {
                   T* origins = sums.at(block, Sums::kOrigins) + channel;
                   if (row == block * rows.per_block) std::copy_n(part.x, part.columns, origins);
                   part.norm.mean = origins;
                   sums.add(part, block, row, channel);
                 });
  for (int64_t c = 0; c < rows.channels; ++c) {
    const double origin = sums.at(0, Sums::kOrigins)[c];
    double total = 0;
    double squares = 0;
    double block_squares = 0;
    for (int64_t block = 0; block < rows.blocks; ++block) {
      const auto count = static_cast<double>(rows.size_of_block(block));
      const double shift = sums.at(block, Sums::kOrigins)[c] - origin;
      const double own = sums.at(block, Sums::kTerms)[c];
      const double own_squares = sums.at(block, Sums::kProducts)[c];
      block_squares += own_squares;
      total += own + count * shift;
      squares += own_squares + shift * (2 * own + count * shift);
    }
    // The rare channel whose squares overflowed T, or whose first rows are outliers, is summed again.
    if (!std::isfinite(squares) || block_squares > 64 * (squares - total * total / rows.count)) {
      total = squares = 0;
      for (int64_t row = 0; row < rows.count; row += rows.plane) {
        const T* run = x + row * rows.channels + c * rows.plane;
        for (int64_t i = 0; i < rows.plane; ++i) {
          total += run[i] - origin;
          squares += (run[i] - origin) * (run[i] - origin);
        }
      }
    }
    const double offset = total / rows.count;
    mean[c] = origin + offset;
    variance[c] = rectified(squares / rows.count - offset * offset);
  }
}

template <class T>
class BatchNormKernel final : public detail::Kernel {
 public:
  BatchNormKernel(const OpCall& call, const NormAttrs& attrs, std::optional<NormActivation> activation)
      : rows_(call.inputs[0]),
        attrs_(attrs),
        activation_(std::move(activation)),
        part_rows_(activation_ ? rows_.rows_in(NormActivation::kMostElements) : rows_.per_block),
        first_output_(call.inputs.size()),
        is_grad_(call.outputs.size() > 1),
        normaliser_{rows_.channels, attrs.epsilon} {}

  size_t workspace_bytes() const override { return is_grad_ ? BlockSums<T>::bytes(rows_) : 0; }

  void run(void* const* operands, void* workspace) override {
    const Operands x{operands};
    ChannelMatrices<T> all = rows_.matrices<T>(x.at<T>(0), normaliser_.prepare(x, 1), attrs_.relu);
    size_t next = detail::kNormVariance + 1;
    if (is_grad_ && !activation_) all.incoming = x.at<T>(next++);
    if (attrs_.addend) all.addend = x.at<T>(next);
    if (activation_) activation_->read_scalars(x);
    if (is_grad_) return differentiate(x, all, {rows_, workspace});
    rows_.in_parts(all, rows_.per_block,
                   [&](const ChannelMatrices<T>& part, int64_t at) { normalise(x, part, at); });
  }

 private:
  void normalise(Operands x, const ChannelMatrices<T>& part, int64_t at) const {
    T* out = x.at<T>(first_output_);
    if (!activation_) return passes_.normalise(part, out + at);
    if constexpr (std::is_same_v<T, float>) {
      // A piece is whole rows, or a part of a long one.
      const int64_t width = std::min(part.columns, NormActivation::kMostElements);
      const int64_t height = NormActivation::kMostElements / width;
      for (int64_t row = 0; row < part.rows; row += height) {
        for (int64_t c = 0; c < part.columns; c += width) {
          ChannelMatrices<T> piece = rows_of(part, row, std::min(height, part.rows - row));
          piece.columns = std::min(width, part.columns - c);
          piece.x += c;
          piece.norm = part.norm.from_channel(c);
          activation_->apply(x, at + row * part.columns + c, piece.rows * piece.columns, out,
                             [&](float* y) { passes_.normalise(piece, y); });
        }
      }
    }
  }

  void differentiate(Operands x, ChannelMatrices<T> all, const BlockSums<T>& sums) const {
    using Sums = BlockSums<T>;
    T* out = x.at<T>(first_output_);
    // An activation's gradient waits in the output for the second pass.
    if (activation_) all.incoming = out;
    rows_.in_blocks(all, part_rows_,
                    [&](ChannelMatrices<T> part, int64_t block, int64_t row, int64_t channel) {
                      part.addend = nullptr;
                      if (activation_) normalise(x, part, row * rows_.channels);
                      sums.add(part, block, row, channel);
                    });
    // The second pass's coefficients overwrite the first block's sums.
    T* shift = sums.at(0, Sums::kTerms);
    T* slope = sums.at(0, Sums::kProducts);
    for (int64_t c = 0; c < rows_.channels; ++c) {
      double total = 0;
      double products = 0;
      for (int64_t block = 0; block < rows_.blocks; ++block) {
        total += sums.at(block, Sums::kTerms)[c];
        products += sums.at(block, Sums::kProducts)[c];
      }
      const double inverse = normaliser_.inverse[c];
      const double weight_gradient = (products - normaliser_.mean_rest[c] * total) * inverse;
      x.at<double>(first_output_ + 1)[c] = weight_gradient;
      x.at<double>(first_output_ + 2)[c] = total;
      slope[c] = static_cast<T>(weight_gradient * inverse / rows_.count);
      shift[c] = static_cast<T>(total / rows_.count - normaliser_.mean_rest[c] * slope[c]);
    }
    rows_.in_parts(all, rows_.per_block, [&](const ChannelMatrices<T>& part, int64_t at) {
      const int64_t channel = part.norm.mean - all.norm.mean;
      passes_.input_grad(part, shift + channel, slope + channel, out + at);
    });
  }

  const BatchNormPasses<T>& passes_ = batch_norm_passes<T>();
  ChannelRows rows_;
  NormAttrs attrs_;
  std::optional<NormActivation> activation_;
  int64_t part_rows_;
  size_t first_output_;
  bool is_grad_;
  Normaliser<T> normaliser_;
};

/// The kernel `make(T())`, where T is the compute type, with its operands staged.
template <class Make>
KernelPtr bind_on_rows(const OpCall& call, const Make& make) {
  return staged(call, ChannelRows(call.inputs[0]).layouts(call),
                call.inputs[0].dtype == DType::float64 ? make(0.0) : make(0.0F));
}

}  // namespace

KernelPtr bind_channel_moments(const OpCall& call) {
  const ChannelRows rows(call.inputs[0]);
  return bind_on_rows(call, [&]<class T>(T) {
    return make_kernel(BlockSums<T>::bytes(rows), [rows](Operands x, void* workspace) {
      channel_moments<T>(rows, x.at<T>(0), {rows, workspace}, x.at<double>(1), x.at<double>(2));
    });
  });
}

KernelPtr bind_batch_norm(const OpCall& call) {
  return bind_on_rows(call, [&]<class T>(T) -> KernelPtr {
    return std::make_unique<BatchNormKernel<T>>(call, call.attrs.as<NormAttrs>(), std::nullopt);
  });
}

KernelPtr bind_activated_norm(const OpCall& call) {
  const ChannelRows rows(call.inputs[0]);
  NormActivation activation(call);
  std::vector<Layout> wanted = rows.layouts(call);
  for (size_t i = activation.first_operand(); i < call.inputs.size(); ++i) wanted[i] = call.inputs[i];
  const NormAttrs& attrs = call.attrs.as<detail::ActivatedNormAttrs>().norm;
  return staged(call, wanted, std::make_unique<BatchNormKernel<float>>(call, attrs, std::move(activation)));
}

KernelPtr bind_activated_norm_grad(const OpCall& call) { return bind_activated_norm(call); }

}  // namespace tachy::cpu
