#include <tachy/core/compiler/arena.h>
#include <tachy/core/random_stream.h>
#include <tachy/nn/layers.h>
#include <tachy/nn/optimizers.h>

#include "support/tensors.h"

namespace tachy::testing {
namespace {

int count_of(const std::string& listing, const std::string& part) {
  int count = 0;
  for (size_t at = listing.find(part); at != std::string::npos; at = listing.find(part, at + 1)) ++count;
  return count;
}

/// The number of ops with `pass` and without it, once both have given the same result.
std::pair<size_t, size_t> sizes(const std::string& pass, const std::function<Tensor(Tensor)>& function) {
  const Tensor x = Rng(0).normal({6, 6});
  // join_elementwise would make up for a missing fusion.
  const auto with = compile(function);
  const auto without = compile(function, {.disabled_passes = {pass, "join_elementwise"}});
  CHECK(identical(with(x), without(x)));
  return {with.profile().size(), without.profile().size()};
}

using Sizes = std::pair<size_t, size_t>;

TEST_CASE("each pass removes what it is for") {
  CHECK(sizes("drop_dead", [](Tensor x) { return sum(x), max(x); }) == Sizes(1, 2));
  CHECK(sizes("merge_repeats", [](Tensor x) { return sum(x) * sum(x); }) == Sizes(2, 3));
  CHECK(sizes("fold_constants", [](Tensor x) { return x * sum(arange(4, DType::float32)); }) == Sizes(1, 3));
  CHECK(sizes("forward_copies", [](Tensor x) { return sum(clone(x)); }) == Sizes(1, 3));
  CHECK(sizes("fuse_products", [](Tensor x) { return relu(matmul(x, x) + x[0]); }) == Sizes(1, 2));
  CHECK(sizes("fuse_elementwise", [](Tensor x) { return where(x > 0, exp(x), x * x); }) == Sizes(1, 4));
  CHECK_ERROR(compile([] {}, {.disabled_passes = {"drop_daed"}}), "did you mean 'drop_dead'");
}

TEST_CASE("attention writes joined heads, and the gradient of a fused projection, in their places") {
  // Three positions of two heads of two values, cut from the projection in two usual ways.
  const auto heads = [](const Tensor& x) { return transpose(reshape(x, {3, 2, 2}), 0, 1); };
  const auto by_unbind = [](const Tensor& x) {
    return unbind(permute(reshape(x, {3, 3, 2, 2}), {1, 2, 0, 3}), 0);
  };
  const auto by_split = [&](const Tensor& x) {
    const std::vector<Tensor> parts = split(x, {4, 4, 4}, 1);
    return std::vector{heads(parts[0]), heads(parts[1]), heads(parts[2])};
  };
  const auto removed = [](const auto& cut) {
    const auto [with, without] = sizes("place_attention", [&](Tensor x) {
      const Tensor projection = reshape(x, {3, 12});
      const std::vector<Tensor> qkv = cut(projection);
      const Tensor y = reshape(transpose(attention(qkv[0], qkv[1], qkv[2]), 0, 1), {3, 4});
      return matmul(grad(sum(matmul(y, transpose(y))), projection), transpose(projection));
    });
    return without - with;
  };
  CHECK(removed(by_unbind) == 3);
  CHECK(removed(by_split) == 5);
}

TEST_CASE("a training step of an MLP is its products, their bias sums and one update") {
  const Rng rng(0);
  const nn::Mlp net({4, 16, 16, 2}, nn::Activation::relu, rng);
  nn::Adam adam(net.parameters());
  const auto train = [&](Tensor x) { adam.minimize(sum(square(net(x)))); };
  const auto step = compile(train);
  step(rng.normal({8, 4}));
  const std::string listing = step.listing();
  CHECK(count_of(listing, "matmul+bias+relu(") == 2);
  CHECK(count_of(listing, "matmul+relu_grad(") == 2);
  CHECK(count_of(listing, "matmul") == 8);  // the input gets no gradient
  CHECK(count_of(listing, "adam_update") == 1);
  CHECK(count_of(listing, "\n") == 14);

  const auto unmerged = compile(train, {.disabled_passes = {"merge_updates"}});
  unmerged(rng.normal({8, 4}));
  CHECK(count_of(unmerged.listing(), "adam_update") == 6);
}

TEST_CASE("a gradient for the input computes none for the weights") {
  const nn::Mlp net({4, 16, 1}, nn::Activation::tanh, Rng(0));
  const auto slope =
      compile([&](Tensor x) { return grad(sum(net(x)), x); }, {.disabled_passes = compiler_passes()});
  slope(ones({8, 4}));
  CHECK(count_of(slope.listing(), "matmul") == 4);
}

TEST_CASE("blocks of the arena that live together never overlap, and the rest share") {
  RandomStream random(0);
  for (int trial = 0; trial < 50; ++trial) {
    std::vector<detail::Lifetime> blocks;
    for (int i = 0; i < 60; ++i) {
      const size_t first = random.integer(60);
      blocks.push_back({static_cast<size_t>(random.integer(1000)), first, first + random.integer(10)});
    }
    const detail::ArenaPlan plan = detail::plan_arena(blocks);
    int clashes = 0;
    for (size_t i = 0; i < blocks.size(); ++i) {
      const size_t end = plan.offsets[i] + blocks[i].bytes;
      clashes += end > plan.bytes || plan.offsets[i] % 64 != 0 ? 1 : 0;
      for (size_t j = 0; j < i; ++j) {
        const bool together = blocks[i].first <= blocks[j].last && blocks[j].first <= blocks[i].last;
        clashes +=
            together && plan.offsets[j] < end && plan.offsets[i] < plan.offsets[j] + blocks[j].bytes ? 1 : 0;
      }
    }
    CHECK(clashes == 0);
  }
  CHECK(detail::plan_arena({{640, 0, 1}, {640, 1, 2}, {640, 2, 3}, {640, 3, 4}}).bytes == 1280);
}

}  // namespace
}  // namespace tachy::testing
