#pragma once

#include <array>
#include <vector>

#include <tachy/kernels/cpu/images/activated_norm.h>
#include <tachy/kernels/cpu/kernel.h>
#include <tachy/kernels/cpu/map_functions.h>
#include <tachy/kernels/cpu/strided.h>

namespace tachy::cpu {

/// The formula of an activated norm. It runs on pieces so short that the memory keeps streaming meanwhile.
class NormActivation {
 public:
  static constexpr int64_t kMostElements = 768;

  explicit NormActivation(const OpCall& call)
      : formula_(call.attrs.as<detail::ActivatedNormAttrs>().formula),
        first_operand_(call.inputs.size() + 1 - formula_.input_count),
        channels_(call.inputs[0].shape[1]),
        scalars_(formula_.input_count) {
    for (size_t i = 1; i < formula_.input_count; ++i) {
      const Layout& x = call.inputs[first_operand_ + i - 1];
      scalars_[i].resize(x.is_scalar() ? 1 : 0);
      if (x.is_scalar() || x.is_dense()) continue;
      sliced_ = i;
      pitch_ = detail::pixel_pitch(x, channels_).value_or(0);
    }
    for (detail::Term& term : formula_.terms) {
      std::fill(term.args.begin() + info(term.fn).arity, term.args.end(), term.args[0]);
      functions_.push_back(map_function<float>(term.fn));
    }
  }

  /// The position of the formula's second input among the operands.
  size_t first_operand() const { return first_operand_; }

  void read_scalars(Operands x) {
    for (size_t i = 1; i < scalars_.size(); ++i) {
      for (Piece& copies : scalars_[i]) copies.values.fill(*x.at<float>(first_operand_ + i - 1));
    }
  }

  /// Writes `count` elements of `out`, from `at` on: whole pixels, or a part of one. `normalise(piece)` gives
  /// the formula's first input.
  template <class Normalise>
  void apply(Operands x, int64_t at, int64_t count, float* out, const Normalise& normalise) const {
    Piece pieces[detail::Formula::kMaxTerms];
    const float* values[detail::Formula::kMaxInputs + detail::Formula::kMaxTerms];
    normalise(pieces[0].values.data());
    values[0] = pieces[0].values.data();
    for (size_t i = 1; i < scalars_.size(); ++i)
      values[i] =
          scalars_[i].empty() ? x.at<float>(first_operand_ + i - 1) + at : scalars_[i][0].values.data();
    Piece gathered;
    if (sliced_ > 0) {
      const int64_t columns = std::min(count, channels_);
      values[sliced_] = gathered.values.data();
      const int64_t rows = count / columns;
      const float* from =
          x.at<float>(first_operand_ + sliced_ - 1) + at / channels_ * pitch_ + at % channels_;
      copy_(from, {pitch_, 1}, gathered.values.data(), {columns, 1}, rows, columns);
      for (int64_t row = rows; row < 2 * rows; ++row) {
        for (int64_t c = 0; c < columns; c += kMaxLanes) __builtin_prefetch(from + row * pitch_ + c);
      }
    }
    for (size_t i = 0; i < functions_.size(); ++i) {
      const std::array<int, 3>& args = formula_.terms[i].args;
      float* result = i + 1 == functions_.size() ? out + at : pieces[i + 1].values.data();
      functions_[i](values[args[0]], values[args[1]], values[args[2]], result, count);
      values[scalars_.size() + i] = result;
    }
  }

 private:
  struct alignas(64) Piece {
    std::array<float, kMostElements> values;
  };

  detail::Formula formula_;
  size_t first_operand_;
  int64_t channels_;
  /// The input that is a slice of the channels of a wider image, or 0, and the distance between its pixels.
  size_t sliced_ = 0;
  int64_t pitch_ = 0;
  TileCopy copy_ = tile_copy(DType::float32, DType::float32);
  /// For each input that is a scalar, one piece of copies of it.
  std::vector<std::vector<Piece>> scalars_;
  std::vector<MapFunction<float>> functions_;
};

}  // namespace tachy::cpu
