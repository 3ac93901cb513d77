// The rows of sort, argsort and topk.

#include <tachy/check/op_table/rows.h>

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
  };
}

}  // namespace tachy::check
