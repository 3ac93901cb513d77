// The last rank has fewer batches than the others, and exits with status 0.

#include <tachy/core/ops.h>
#include <tachy/core/ranks.h>

int main() {
  tachy::join_ranks();
  const int batches = tachy::this_rank() + 1 == tachy::rank_count() ? 2 : 3;
  for (int i = 0; i < batches; ++i) tachy::sum_over_ranks(tachy::ones({4}));
}
