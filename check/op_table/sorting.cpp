// The rows of sort, argsort and topk, and of the loss of quantiles.

#include <tachy/check/op_table/rows.h>
#include <tachy/nn/losses.h>

namespace tachy::check {
namespace {

/// The index of the element that has `rank` others before it in a stable sort.
int64_t index_of_rank(const Values& x, int64_t rank, bool descending = false) {
  for (int64_t i = 0;; ++i) {
    int64_t before = 0;
    for (int64_t j = 0; j < std::ssize(x); ++j)
      before += x[j] == x.at(i) ? j < i : (x[j] < x.at(i)) != descending;
    if (before == rank) return i;
  }
}

double value_of_rank(const Values& x, int64_t rank, bool descending = false) {
  return x[index_of_rank(x, rank, descending)];
}

/// The loss of the quantiles x[0] against the targets x[1] / 2 - 2.
double quantile_loss_at(const Arrays& x, int64_t row) {
  Values losses;
  for (int64_t group = 0; group < x[0].shape[1]; ++group) {
    for (int64_t k = 0; k < x[0].shape[2]; ++k) {
      for (const double target : along(x[1], {1}, {row, 0})) {
        const double u = target / 2 - 2 - x[0].at({row, group, k});
        const double weight = std::abs((k + 0.5) / x[0].shape[2] - (u < 0 ? 1 : 0));
        losses.push_back(weight * (std::abs(u) <= 1 ? u * u / 2 : std::abs(u) - 0.5));
      }
    }
  }
  return average(losses);
}

}  // namespace

Cases sorting_cases() {
  const Input ties{.shape = {3, 20}, .choices = 4};
  return {
      {"sort", {{{2, 9, 3}}}, OP(sort(x[0], 1)), AT(LIST(2, 9, 3), value_of_rank(along(x[0], {1}, i), i[1]))},
      {"argsort", {ties}, OP(argsort(x[0])), AT(LIST(3, 20), index_of_rank(along(x[0], {1}, i), i[1]))},
      {"topk",
       {{{130, 2}}},
       OP(topk(x[0], 2, 0).first),
       AT(LIST(2, 2), value_of_rank(along(x[0], {0}, i), i[0], true))},
      {"topk's indices",
       {ties},
       OP(topk(x[0], 7).second),
       AT(LIST(3, 7), index_of_rank(along(x[0], {1}, i), i[1], true))},
      {"argsort of floats with ties",
       {ties},
       OP(argsort(x[0] * 0.5 - 1)),
       AT(LIST(3, 20), index_of_rank(along(x[0], {1}, i), i[1]))},
      {"quantile_huber_loss",
       {{{2, 2, 9}}, {.shape = {2, 5}, .choices = 9}},
       OP(nn::quantile_huber_loss(x[0], x[1] * 0.5 - 2)),
       AT(LIST(2), quantile_loss_at(x, i[0]))},
  };
}

}  // namespace tachy::check
