#include <tachy/core/detail/names.h>
#include <tachy/nn/losses.h>

#include "float64_rule.h"
#include "nn.h"

namespace tachy::python {

using namespace nb::literals;

template <>
struct Convert<nn::Reduction> {
  static constexpr auto kName = nb::detail::const_name("str");
  static nn::Reduction from(nb::handle object) {
    return static_cast<nn::Reduction>(
        detail::index_of_name("reduction", text_from(object), {"mean", "sum", "none"}));
  }
};

void bind_losses(nb::module_& module) {
  const auto reduction = "reduction"_a = "mean";
  module.def("mse_loss", op(nn::mse_loss), "prediction"_a, "target"_a, reduction,
             "The squared error. The shapes must be equal, and `reduction` is 'mean', 'sum' or 'none'.");
  module.def("l1_loss", op(nn::l1_loss), "prediction"_a, "target"_a, reduction, "The absolute error.");
  module.def("huber_loss", op(nn::huber_loss), "prediction"_a, "target"_a, "delta"_a = 1.0, reduction,
             "Half the squared error up to `delta`, and linear beyond.");
  module.def(
      "quantile_huber_loss", op(nn::quantile_huber_loss), "quantiles"_a, "targets"_a,
      "The Huber loss of quantile regression. The last axis of `quantiles`, [batch, ..., n], is at the\n"
      "fractions (i + 0.5) / n. `targets` is [batch, m], and gets no gradient. The result is [batch]: the\n"
      "mean over each row's pairs of a quantile and a target.");
  module.def(
      "cross_entropy", op<Tensor, const Tensor&, const Tensor&, double, nn::Reduction>(nn::cross_entropy),
      "logits"_a, "labels"_a, "label_smoothing"_a = 0.0, reduction,
      "The classes are on the last axis of `logits`, and `labels` are int64 with the shape of the other\n"
      "axes. The fraction `label_smoothing` of each label's weight is spread over all classes.");
  module.def("binary_cross_entropy_with_logits", op(nn::binary_cross_entropy_with_logits), "logits"_a,
             "target"_a, reduction,
             "The cross-entropy between sigmoid(logits) and `target`, which holds probabilities.");
}

}  // namespace tachy::python
