#include <array>
#include <bitset>

#include <tachy/core/compiler/lifetimes.h>
#include <tachy/core/cpu.h>
#include <tachy/core/random_stream.h>
#include <tachy/kernels/cpu/lanes/tasks.h>
#include <tachy/nn/layers.h>
#include <tachy/nn/losses.h>
#include <tachy/nn/optimizers.h>

#include "support/tensors.h"

namespace tachy::testing {
namespace {

/// Two networks that learn from each other's outputs, so that the two lanes synchronise within a step.
struct CoupledNetworks {
  explicit CoupledNetworks(int threads) { set_num_threads(threads); }
  ~CoupledNetworks() { set_num_threads(0); }
  CoupledNetworks(const CoupledNetworks&) = delete;
  CoupledNetworks& operator=(const CoupledNetworks&) = delete;

  Tensor update(const Tensor& index) {
    const Tensor x = take(data, index) + 0.1 * rng.normal({48, 8});
    const Tensor a = first(x);
    const Tensor b = second(x);
    const Tensor loss = mean(square(a - detach(b) - 1)) + mean(square(b - 0.5 * detach(a)));
    first_adam.minimize(loss);
    second_adam.minimize(loss);
    return loss;
  }

  Rng rng{0};
  Tensor data = rng.normal({48, 8});
  nn::Mlp first{{8, 64, 64, 1}, nn::Activation::relu, rng};
  nn::Mlp second{{8, 64, 64, 1}, nn::Activation::relu, rng};
  nn::Adam first_adam{first.parameters()};
  nn::Adam second_adam{second.parameters()};
  Compiled<Tensor(Tensor)> step{[this](const Tensor& index) { return update(index); }};
};

TEST_CASE("independent branches take two lanes, and give the same bits as one thread") {
  const auto train = [](int threads, int later_threads) {
    CoupledNetworks networks(threads);
    std::vector<Tensor> results;
    // Enough calls for the program to try running its lanes both in parallel and in sequence.
    for (int i = 0; i < 60; ++i) {
      if (i == 50) set_num_threads(later_threads);
      results.push_back(networks.step(arange(48)));
    }
    CHECK((networks.step.listing().find("second lane") != std::string::npos) == (threads > 1));
    results.push_back(networks.second(networks.data));
    return results;
  };
  const std::vector<Tensor> alone = train(1, 2);
  CHECK(identical(train(2, 1), alone));
  CHECK(identical(train(3, 2), alone));
}

TEST_CASE("an error in either lane reaches the caller, and the program stays usable") {
  set_num_threads(2);
  const Rng rng(0);
  const std::vector<Tensor> weights{rng.normal({96, 96}), rng.normal({96, 96})};
  const auto both = [&](const Tensor& left, const Tensor& right) {
    const auto branch = [&](const Tensor& w, const Tensor& index) {
      return sum(matmul(take(matmul(w, w), index), w));
    };
    return branch(weights[0], left) + branch(weights[1], right);
  };
  const auto compiled = compile(both);
  const Tensor good = arange(96);
  for (int i = 0; i < 10; ++i) {
    CHECK(identical(compiled(good, good), both(good, good)));
    CHECK_ERROR(compiled(good + i % 2, good + (1 - i % 2)), "index 96 is out of range");
  }
  check_mentions(compiled.listing(), "second lane");
  set_num_threads(0);
}

TEST_CASE("many reads of a buffer that was written in many parts follow all the writes, by few links") {
  constexpr int kParts = 100;
  detail::Graph graph;
  const detail::Value whole = graph.add_buffer({}, detail::Layout::dense({kParts}, DType::float32));
  const auto part = [&](int i) { return detail::Value{whole.buffer, {DType::float32, {1}, {1}, i}}; };
  static const detail::OpDef kOp{"op"};
  for (int i = 0; i < kParts; ++i) graph.code.push_back({&kOp, {}, {}, {part(i)}});
  for (int i = 0; i < kParts; ++i)
    graph.code.push_back({&kOp, {}, {whole}, {graph.add_buffer({}, part(0).layout)}});
  graph.code.push_back({&kOp, {}, {}, {part(7)}});

  const std::vector tasks = cpu::tasks_of(graph, detail::Usage(graph), 0, graph.code.size());
  std::vector<std::bitset<2 * kParts>> follows(tasks.size());
  size_t links = 0;
  for (size_t i = 0; i < tasks.size(); ++i) {
    for (const int earlier : tasks[i].earlier) (follows[i] |= follows[earlier]).set(earlier);
    links += tasks[i].earlier.size();
  }
  for (int i = kParts; i < 2 * kParts; ++i) CHECK((follows[i] << kParts).count() == kParts);
  CHECK(follows.back().all());
  CHECK(links < 2 * tasks.size());
}

TEST_CASE("buffers share memory only if the waits put all uses of one before those of the other") {
  constexpr int kSteps = 60;
  RandomStream random(0);
  int shared_by_both_lanes = 0;
  for (int trial = 0; trial < 30; ++trial) {
    // Step i writes buffer i, and reads a recent one.
    detail::Graph graph;
    std::vector<std::bitset<kSteps>> users(kSteps);
    std::vector<std::bitset<kSteps>> ended_before(kSteps);
    std::array<std::vector<int>, 2> stretch;
    std::bitset<kSteps> before_stretch;
    for (int i = 0; i < kSteps; ++i) {
      const int index = random.integer(12) == 0 ? detail::kAlone : static_cast<int>(random.integer(2));
      detail::Instruction& step = graph.code.emplace_back();
      step.lane.index = index;
      step.outputs.push_back(graph.add_buffer({.bytes = 64}, {}));
      const int read = std::max(0, i - 1 - static_cast<int>(random.integer(4)));
      step.inputs.push_back({read, {}});
      users[i][i] = users[read][i] = true;
      ended_before[i] = before_stretch;
      const auto follow = [&](int earlier) { (ended_before[i] |= ended_before[earlier]).set(earlier); };
      if (index == detail::kAlone) {
        for (int earlier = 0; earlier < i; ++earlier) follow(earlier);
        (before_stretch = ended_before[i]).set(i);
        stretch = {};
        continue;
      }
      step.lane.after = static_cast<int>(random.integer(std::ssize(stretch[1 - index]) + 1));
      if (step.lane.after > 0) follow(stretch[1 - index][step.lane.after - 1]);
      if (!stretch[index].empty()) follow(stretch[index].back());
      stretch[index].push_back(i);
    }
    const std::vector<detail::Lifetime> lifetimes = detail::lifetimes_of(graph, {}, 64);
    const detail::ArenaPlan plan = detail::plan_arena(lifetimes);
    int clashes = 0;
    for (int later = 0; later < kSteps; ++later) {
      for (int earlier = 0; earlier < later; ++earlier) {
        if (plan.offsets[earlier] != plan.offsets[later]) continue;
        shared_by_both_lanes += lifetimes[later].lanes == detail::kBothLanes ? 1 : 0;
        for (int i = 0; i < kSteps; ++i)
          clashes += users[later][i] && (users[earlier] & ~ended_before[i]).any() ? 1 : 0;
      }
    }
    CHECK(clashes == 0);
  }
  CHECK(shared_by_both_lanes > 100);
}

}  // namespace
}  // namespace tachy::testing
