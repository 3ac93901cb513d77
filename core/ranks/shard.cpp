#include <algorithm>

#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/ranks.h>
#include <tachy/core/ops.h>

namespace tachy {

using namespace detail;

namespace {

thread_local const Shard* innermost = nullptr;

}  // namespace

Rows detail::partition_rows(int64_t total, int rank) {
  const int64_t smallest = total / rank_count();
  const int64_t rest = total % rank_count();
  return {total, rank * smallest + std::min<int64_t>(rank, rest), smallest + (rank < rest ? 1 : 0)};
}

Rows detail::shard_of(int64_t total) {
  return total < rank_count() ? Rows{total, 0, total} : partition_rows(total);
}

Rows detail::current_shard() {
  if (rank_count() == 1 || innermost == nullptr) return {};
  return {innermost->total(), innermost->first(),          innermost->count(),
          innermost->axis(),  innermost->has_mixed_axes(), innermost->most_axes()};
}

double detail::weight_of_rank() {
  const Rows rows = current_shard();
  return rows.count == rows.total ? 1.0 / rank_count()
                                  : static_cast<double>(rows.count) / static_cast<double>(rows.total);
}

double detail::count_over_ranks(int64_t own) {
  const Rows rows = current_shard();
  if (rows.total == 0) return static_cast<double>(own) * rank_count();
  return static_cast<double>(own) * static_cast<double>(rows.total) / static_cast<double>(rows.count);
}

Shard::Shard(int64_t total, int axis)
    : total_(total),
      first_(shard_of(total).first),
      count_(shard_of(total).count),
      axis_(axis),
      outer_(innermost) {
  if (total < 1) refuse("Shard: a batch needs at least 1 sample, not {}", total);
  innermost = this;
}

Shard::~Shard() { innermost = outer_; }

Tensor Shard::operator()(const Tensor& whole, int axis) const {
  if (axis < -whole.rank() || axis >= whole.rank() || whole.size(axis) != total_)
    refuse("Shard: axis {} of {} is not the batch of {} samples", axis, to_string(whole.shape()), total_);
  if (axis != axis_ && axis + (axis < 0 ? whole.rank() : -whole.rank()) != axis_) has_mixed_axes_ = true;
  if (axis > 0) most_axes_ = std::max(most_axes_, whole.rank());
  return count_ == total_ ? whole : slice(whole, axis, first_, first_ + count_);
}

}  // namespace tachy
