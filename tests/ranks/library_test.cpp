// Every rank runs these, and compares the result on shards with its own result on the whole batch.

#include <cmath>

#include <tachy/core/detail/ranks.h>
#include <tachy/tachy.h>

#include "rl/scripted_env.h"
#include "support/files.h"
#include "support/tensors.h"

namespace tachy::testing {
namespace {

struct Joined {
  Joined() {
    join_ranks();
    REQUIRE(rank_count() > 1);
  }

  static void check_same_on_ranks(const Tensor& x) {
    const Tensor first = detach(clone(x));
    copy_from_first_rank({{"x", first}});
    CHECK(identical(first, x));
  }
};

TEST_CASE_FIXTURE(Joined, "sums are taken in the order of the ranks, at any size and for any type") {
  for (const int64_t size : {0, 1, 5, 100'003}) {
    const auto own = [&](int rank) { return Rng(rank).normal({size, 2}); };
    Tensor total = own(0);
    for (int rank = 1; rank < rank_count(); ++rank) total = total + own(rank);
    CHECK(identical(sum_over_ranks(transpose(own(this_rank()))), transpose(total)));
  }
  CHECK(sum_over_ranks(full({}, 1, DType::int64) + (int64_t{1} << 53)).item<int64_t>() ==
        rank_count() * ((int64_t{1} << 53) + 1));
  const std::vector<Tensor> means =
      mean_over_ranks({full({2}, this_rank()), full({}, 2 * this_rank(), DType::float64), zeros({0, 3}),
                       full({2100, 2000}, this_rank())});
  const double middle = (rank_count() - 1) / 2.0;
  check_close(means[0], {middle, middle});
  check_close(means[1], {2 * middle}, 1e-15);
  CHECK(means[2].shape() == Shape(0, 3));
  check_close(stack({min(means[3]), max(means[3])}), {middle, middle});
}

/// The simulated GPU if there is one.
Device test_device() { return parse_device(cuda_status().devices.empty() ? "cpu" : "cuda:0"); }

/// One tensor from each source of random numbers.
std::vector<Tensor> all_draws(const Rng& rng, const nn::Dropout& dropout, const Shape& shape) {
  const Tensor x = ones(shape, DType::float32, rng.state().device());
  return {rng.uniform(shape),
          rng.normal(shape),
          rng.normal(shape, DType::float64),
          rng.integers(shape, 1000),
          nn::Normal(x, x).sample(rng),
          nn::Categorical(stack({x, x, x}, -1)).sample(rng),
          dropout(x)};
}

TEST_CASE_FIXTURE(Joined, "a shard's random numbers are its part of the whole batch's, on any axis") {
  const Rng rng(3, test_device());
  const Rng twin(3, test_device());
  const nn::Dropout dropout(0.5, rng);
  const nn::Dropout twins_dropout(0.5, twin);
  const auto compiled = compile([&](const Tensor& like) { return all_draws(rng, dropout, like.shape()); });
  // Every rank has 3 samples of the last batch, so that only the Shard's axis tells its programs apart.
  for (const int64_t total : {1, rank_count() + 1, 3 * rank_count() + 1, 3 * rank_count()}) {
    for (const int axis : {0, 1, -1}) {
      for (const bool is_compiled : {false, true}) {
        Shape shape(3, 3, 3);
        shape[axis] = total;
        std::vector<Tensor> whole = all_draws(twin, twins_dropout, shape);
        const Shard shard(total, axis);
        for (Tensor& part : whole) part = shard(part);
        CHECK(identical(is_compiled ? compiled(clone(whole[0])) : all_draws(rng, dropout, whole[0].shape()),
                        whole));
      }
    }
  }
  // Ranges that are empty, and longer than a task of the thread pool.
  for (const int64_t width : {0, 11'001}) {
    const Tensor whole = twin.normal({2, 3 * rank_count() + 1, width});
    const Shard shard(whole.size(1), 1);
    CHECK(identical(rng.normal({2, shard.count(), width}), shard(whole)));
  }
}

TEST_CASE_FIXTURE(Joined, "a random draw can name its own batch axis, or have none") {
  const Rng rng(3, test_device());
  const Rng twin(3, test_device());
  const nn::Dropout dropout(0.5, rng.with_batch_axis(1));
  const int64_t total = 2 * rank_count() + 1;
  const std::vector<Tensor> whole = all_draws(twin, nn::Dropout(0.5, twin), {2, total});
  const std::vector<Tensor> shared{twin.normal({2, 2}), twin.normal({1, 2}), twin.normal({}),
                                   nn::initial_weights({2, 2}, nn::Init::he, twin), twin.split().normal({})};
  const Shard shard(total);
  const std::vector<Tensor> own = all_draws(rng.with_batch_axis(1), dropout, {2, shard.count()});
  CHECK(identical(std::vector{rng.replicated().normal({2, 2}), rng.normal({1, 2}), rng.normal({}),
                              nn::initial_weights({2, 2}, nn::Init::he, rng), rng.split().normal({})},
                  shared));
  for (size_t i = 0; i < own.size(); ++i) CHECK(identical(own[i], shard(whole[i], 1)));
}

TEST_CASE_FIXTURE(Joined, "a draw whose batch axis is in doubt is refused") {
  const Rng rng(0);
  const Shard shard(int64_t{2} * rank_count());
  const auto square_noise = compile([&] { return rng.normal({2, 2}); });
  square_noise();
  CHECK_ERROR(rng.normal({5, 2}), "axis 0 of [5, 2] must have the size of this rank's 2 of");
  CHECK_ERROR(rng.with_batch_axis(2).normal({2, 2}), "axis 2 of [2, 2]");
  CHECK_ERROR(rng.with_batch_axis(0).normal({1, 2}), "axis 0 of [1, 2]");
  CHECK_ERROR(shard(zeros({2, shard.total()})), "Shard: axis 0 of [2, ");
  CHECK_ERROR(shard(zeros({shard.total()}), 1), "Shard: axis 1 of [");

  shard(zeros({shard.total(), 2}), -2);
  CHECK(!shard.has_mixed_axes());
  shard(zeros({2, shard.total()}), 1);
  CHECK_ERROR(square_noise(), "is not the only axis");
  CHECK_ERROR(rng.normal({1, 2}), "axis 0 of [1, 2]");
  CHECK(rng.normal({2, 5}).size(0) == 2);

  const Shard sequences(shard.total(), 1);
  const Tensor step = sequences(zeros({3, shard.total(), 2}))[0];
  CHECK_ERROR(rng.normal(step.shape()), "is not the only axis");

  // The other ranks have one sample, and take a leading 1 for it.
  const Shard uneven(rank_count() + 1);
  if (this_rank() == 0) CHECK_ERROR(rng.normal({1, 4}), "rng.replicated()");
}

TEST_CASE_FIXTURE(Joined, "an error on rank 0 is thrown on all ranks, with its type") {
  using tachy::detail::on_rank_zero;
  CHECK_THROWS_WITH_AS(on_rank_zero([] { throw InputError("bad input"); }), "bad input", InputError);
  CHECK_THROWS_WITH_AS(on_rank_zero([] { throw std::runtime_error(""); }), "", Error);
  CHECK_NOTHROW(on_rank_zero([] {}));
}

TEST_CASE_FIXTURE(Joined, "a wrapped optimiser on uneven shards takes the steps of one on the whole batch") {
  const Rng rng(0);
  const Tensor x = rng.normal({rank_count() + 1, 3});
  const Tensor y = rng.normal({rank_count() + 1, 1});
  const nn::Mlp alone({3, 8, 1}, nn::Activation::tanh, Rng(100));
  const nn::Mlp sharded({3, 8, 1}, nn::Activation::tanh, Rng(100 + this_rank()));
  nn::Sgd plain(alone.parameters(), {.learning_rate = 0.1, .momentum = 0.9});
  auto wrapped = nn::data_parallel(nn::Sgd(sharded.parameters(), {.learning_rate = 0.1, .momentum = 0.9}));
  const auto step =
      compile([&](const Tensor& in, const Tensor& out) { wrapped.minimize(nn::mse_loss(sharded(in), out)); });
  for (int i = 0; i < 5; ++i) {
    plain.minimize(nn::mse_loss(alone(x), y));
    const Shard shard(x.size(0));
    const Tensor in = shard(x);
    const Tensor out = shard(y);
    const int64_t allocations = allocations_in([&] { step(in, out); });
    if (i == 2 || i == 4) CHECK(allocations == 0);  // the others record
  }
  for (const auto& [name, weights] : sharded.state()) {
    check_close(weights, alone.state().at(name));
    check_same_on_ranks(weights);
  }
}

TEST_CASE_FIXTURE(Joined,
                  "the mean over ranks and synchronised batch norm have the whole batch's gradients") {
  for (const Shape& shape :
       {Shape(rank_count() + 1, 3), Shape(2 * rank_count() + 1, 3, 2, 2), Shape(1, 3, 4)}) {
    const Rng rng(0);
    const Tensor x = rng.normal(shape, DType::float64);
    const Tensor scale = rng.normal(shape[-1], DType::float64);
    const auto found = [&](const Tensor& rows, bool is_sharded) {
      const nn::BatchNorm norm(3);
      norm.to(DType::float64);
      norm.synchronize_batch_norm(is_sharded);
      const nn::BatchRenorm renorm(3, {.momentum = 0.5, .warmup_steps = 0});
      renorm.to(DType::float64);
      renorm.synchronize_batch_norm(is_sharded);
      renorm(rows);
      const auto pooled = [&](const Tensor& own) { return is_sharded ? mean_over_ranks(own) : own; };
      const Tensor y = sin(norm(tanh(rows * scale)) + 0.3) + cos(renorm(rows * scale));
      std::vector<Tensor> wanted = norm.parameters();
      wanted.insert(wanted.end(), {renorm.weight(), renorm.bias(), scale});
      std::vector<Tensor> all = grad(mean(square(y * pooled(mean(y)))), wanted);
      for (Tensor& each : all) each = pooled(each);
      for (const auto& [name, tensor] : norm.state()) all.push_back(tensor);
      for (const auto& [name, tensor] : renorm.state()) all.push_back(tensor);
      return all;
    };
    const std::vector<Tensor> whole = found(x, false);
    const Shard shard(shape[0]);
    const std::vector<Tensor> sharded = found(shard(x), true);
    for (size_t i = 0; i < whole.size(); ++i) check_close(sharded[i], whole[i], 1e-10);
  }
  const nn::BatchNorm norm(1);
  norm.synchronize_batch_norm();
  const Tensor own = full({1, 1}, 10'000 + this_rank());
  const double count = rank_count();
  check_close(norm(own), {(this_rank() - (count - 1) / 2) / std::sqrt((count * count - 1) / 12 + 1e-5)},
              1e-5);
  CHECK_ERROR(grad(sum(square(grad(sum(sin(norm(own))), own))), own), "no second derivative");
}

/// Rank r sees 10 r and then 10 r + 2, and only rank 0 ever ends an episode.
struct RankEnv : ScriptedEnv {
  RankEnv() { length = this_rank() == 0 ? 3 : 1000; }
  void reset(uint64_t seed, std::span<float> observation) override {
    ScriptedEnv::reset(seed, observation);
    observation[0] = static_cast<float>(10 * this_rank());
  }
  rl::Outcome step(std::span<const float> action, std::span<float> observation) override {
    const rl::Outcome outcome = ScriptedEnv::step(action, observation);
    observation[0] = static_cast<float>(10 * this_rank() + 2 * count);
    return outcome;
  }
};

TEST_CASE_FIXTURE(Joined,
                  "normalisers count each rank's observations once, and episodes are those of all ranks") {
  rl::Ppo agent([] { return std::make_unique<RankEnv>(); }, {.n_envs = rank_count(), .normalize_obs = true});
  agent.step();
  agent.step();
  const double count = rank_count();
  for (int pass = 0; pass < 2; ++pass) {  // on two ranks: 6, 26 and 4
    const NamedTensors state = under_prefix("obs_normalizer.", agent.state());
    check_close(state.at("mean"), {5 * (count - 1) + 1}, 1e-4);
    check_close(state.at("var"), {100 * (count * count - 1) / 12 + 1}, 1e-4);
    check_close(state.at("count"), {2 * count}, 1e-4);
    check_same_on_ranks(state.at("var"));
    agent.load_state(snapshot(agent.state()));
  }
  CHECK(!agent.metrics().take().front());
  agent.step();
  CHECK(agent.metrics().take().front() == 3);

  CHECK(agent.own_envs() == 1);
  const auto first_seed = static_cast<int64_t>(dynamic_cast<RankEnv&>(agent.env()).seeds.front() >> 12);
  const std::vector<double> seeds = tachy::detail::all_gather_values({static_cast<double>(first_seed)});
  CHECK(std::ranges::count(seeds, seeds[this_rank()]) == 1);
  CHECK_ERROR(rl::Ppo("CartPole-v1", {}, this_rank()), "rank 0 has 'seed 0', and rank 1 has 'seed 1'");
}

TEST_CASE_FIXTURE(Joined, "rank 0's checkpoint restores the environments of all ranks") {
  struct CheckpointedEnv : RankEnv {
    std::string save_state() const override { return std::string(count + this_rank(), '\0'); }
    bool load_state(const std::string& state) override {
      count = static_cast<int>(state.size()) - this_rank();
      return true;
    }
  };
  const auto make = [] { return std::make_unique<CheckpointedEnv>(); };
  rl::Ppo first(make, {.n_envs = rank_count()});
  rl::Ppo second(make, {.n_envs = rank_count()});
  first.learn(int64_t{2} * rank_count());
  first.gather_state();
  second.load_state(tachy::detail::broadcast_file({first.state(), {}}).tensors);
  CHECK(dynamic_cast<CheckpointedEnv&>(second.env()).count == 2);
  CHECK(dynamic_cast<CheckpointedEnv&>(second.env()).received.empty());
  CHECK(second.episode_restarts().empty());
}

TEST_CASE_FIXTURE(Joined, "each rank steps its own VectorEnv, and all know which environments wait") {
  /// Two environments that take turns, with episodes of one step. Each observation is the rank.
  struct Turns final : rl::VectorEnv {
    int64_t size() const override { return 2; }
    rl::Space observation_space() const override { return rl::Space::box({0}, {99}); }
    rl::Space action_space() const override { return rl::Space::discrete(2); }
    void reset(std::span<const uint8_t> which, std::span<const uint64_t>, const rl::EnvArrays& out) override {
      std::ranges::fill(out.observations, static_cast<float>(this_rank()));
      out.waiting[0] = which[1] == 0 ? 1 : 0;
      out.waiting[1] = which[1];
    }
    void step(std::span<const float>, const rl::EnvArrays& out) override {
      out.terminated[out.waiting[0]] = 1;
    }
  };
  const int64_t n_envs = int64_t{2} * rank_count();
  rl::DqnOptions options;
  options.n_envs = n_envs;
  options.buffer_size = options.learning_starts = 99;
  rl::Dqn agent([](int64_t) { return std::make_unique<Turns>(); }, options);
  agent.learn(3 * n_envs);
  const NamedTensors state = agent.state();
  const Tensor rows = state.at("buffer.rows");
  REQUIRE(rows.size(0) == 3 * rank_count());
  for (int i = 0; i < rows.size(0); ++i)
    CHECK(rows[i][0].item<float>() == static_cast<float>(i % rank_count()));
  for (int64_t i = 0; i < n_envs; ++i)
    CHECK(state.contains("envs." + std::to_string(i) + ".waiting") == (i % 2 == 1));
  CHECK_ERROR(rl::Dqn(std::make_unique<Turns>()), "ranks cannot share one vector environment");
}

TEST_CASE_FIXTURE(Joined, "all ranks branch on the mean of a metric") {
  const Tensor divergences = where(arange(rank_count()) == 0, 0.001, 0.05).to(DType::float32);
  const rl::RolloutFunction<Tensor> own([](const rl::Rollout& batch) { return mean(batch.value); });
  const Tensor found = own(std::vector<Tensor>(6, divergences));
  check_close(found, mean(divergences));
  CHECK(found.item<double>() > 0.015);
}

/// Always predicts class 0.
struct ConstantClassifier : nn::Module {
  Tensor operator()(const Tensor& images) const { return zeros({images.size(0), 2}) + Tensor::from({1, 0}); }
};

TEST_CASE_FIXTURE(Joined, "one right of five samples is an accuracy of 0.2 on any number of ranks") {
  const auto data =
      vision::tensor_dataset(Rng(0).uniform({5, 1, 2, 2}), Tensor::from({1, 1, 1, 1, 0}).to(DType::int64), 2);
  for (const int64_t batch_size : {1, 2, 128}) {
    const vision::Evaluation result =
        vision::evaluate(vision::Classifier(data, ConstantClassifier()), data, {batch_size, {}, true});
    CHECK(result.samples == 5);
    CHECK(result.accuracy == 0.2);
  }
}

/// A faulty trainer, whose weights change differently on each rank.
struct DivergingTrainer : experiment::Trainer {
  DivergingTrainer() : Trainer({}) {}
  void step() override {
    weight.assign(weight + this_rank());
    ++count;
  }
  int64_t steps() const override { return count; }
  int64_t updates() const override { return count; }
  NamedTensors state() const override { return {{"weight", weight}}; }
  void load_state(const NamedTensors& values) override { assign_all(state(), values); }
  TensorFile model() const override { return {state()}; }

  Tensor weight = zeros({1});
  int64_t count = 0;
};

TEST_CASE_FIXTURE(Joined, "a run whose ranks drift apart says so, and one rank's callback stops all") {
  const Scratch scratch;
  const std::filesystem::path folder = tachy::detail::broadcast_text(scratch.path());
  DivergingTrainer trainer;
  CHECK_ERROR(experiment::start_run({trainer, {.steps = 3}, ""}, {folder / "a", 0, true}),
              "the ranks' weights differ");

  const rl::Callback halt{{}, [](rl::Agent& agent) { return this_rank() != 1 || agent.steps() < 70; }};
  const experiment::Summary summary =
      rl::train({{"env", "Pendulum-v1"}, {"n_envs", "7"}}, {folder / "b", 0, true}, halt);
  CHECK(summary.steps == 70);
  CHECK(std::filesystem::exists(scratch / "b") == (this_rank() == 0));
}

}  // namespace
}  // namespace tachy::testing
