#include <algorithm>
#include <utility>

#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/ranks.h>
#include <tachy/core/ops.h>

namespace tachy {

using namespace detail;

namespace {

thread_local const Shard* innermost = nullptr;

}  // namespace

Rows detail::share_of(int64_t total, int rank) {
  const int64_t least = total / rank_count();
  const int64_t rest = total % rank_count();
  return {total, rank * least + std::min<int64_t>(rank, rest), least + (rank < rest ? 1 : 0)};
}

Rows detail::shard_of(int64_t total) {
  return total < rank_count() ? Rows{total, 0, total} : share_of(total);
}

Rows detail::current_shard() {
  return rank_count() == 1 || innermost == nullptr ? Rows() : shard_of(innermost->total());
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

Shard::Shard(int64_t total) : total_(total), count_(total), outer_(innermost) {
  if (total < 1) refuse("Shard: a batch needs at least 1 row, not {}", total);
  if (rank_count() > 1) {
    first_ = shard_of(total).first;
    count_ = shard_of(total).count;
  }
  innermost = this;
}

Shard::~Shard() { innermost = outer_; }

Tensor Shard::operator()(const Tensor& whole) const {
  if (whole.rank() == 0 || whole.size(0) != total_)
    refuse("Shard: it is of {} rows, and this tensor is {}", total_, to_string(whole.shape()));
  return count_ == total_ ? whole : slice(whole, 0, first_, first_ + count_);
}

}  // namespace tachy
