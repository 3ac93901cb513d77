// The tachy command with a few more environments, and with what onnx_test.py compares against:
// `policy MODEL SIZE...` and `classifier MODEL SIZE...` take float32 on standard input to standard output.
// `ops RUNS` and `custom RUNS` write ONNX files, and list in RUNS what they should compute.

#include <fmt/core.h>

#include <cstdio>
#include <fstream>
#include <limits>
#include <set>

#include <tachy/check/op_inputs.h>
#include <tachy/cli/command_line.h>
#include <tachy/core/export/onnx/lowering.h>
#include <tachy/core/ops.h>
#include <tachy/core/random_stream.h>
#include <tachy/nn/layers.h>
#include <tachy/rl/onnx.h>
#include <tachy/rl/registry.h>
#include <tachy/vision/onnx.h>

using namespace tachy;
using check::Tensors;

namespace {

/// Random observations, and a reward for an action near the first of them.
class Echo : public rl::Env {
 public:
  Echo(rl::Space observations, rl::Space actions)
      : observations_(std::move(observations)), actions_(std::move(actions)) {}

  rl::Space observation_space() const override { return observations_; }
  rl::Space action_space() const override { return actions_; }
  void reset(uint64_t seed, std::span<float> observation) override {
    random_ = RandomStream(seed);
    draw(observation);
  }
  rl::Outcome step(std::span<const float> action, std::span<float> observation) override {
    const double reward = -std::abs(action[0] - first_);
    draw(observation);
    return {reward, true};
  }

 private:
  void draw(std::span<float> observation) {
    for (float& value : observation) value = static_cast<float>(random_.integer(4));
    first_ = observation[0];
  }

  rl::Space observations_;
  rl::Space actions_;
  RandomStream random_{0};
  float first_ = 0;
};

void add(const char* id, const rl::Space& observations, const rl::Space& actions) {
  rl::register_env(id, [=] { return std::make_unique<Echo>(observations, actions); });
}

/// Appends a line to the list of runs: the name of an ONNX file, its inputs and the results to expect.
void add_run(std::ostream& runs, const std::string& model, const Tensors& inputs, const Tensors& outputs) {
  runs << model;
  for (const Tensors* list : {&inputs, &outputs}) {
    for (const Tensor& x : *list) {
      runs << (&x == &list->front() ? '|' : ';') << to_string(x.dtype()) << ':' << x.shape() << ':';
      for (const double value : x.to_vector<double>()) runs << value << ' ';
    }
  }
  runs << '\n';
}

/// Exports the row with its gradients, and runs it on the example's sizes and on other batch sizes.
void export_row(const check::OpCase& row, DType dtype, const std::string& model, std::ostream& runs) {
  const bool has_gradients = check::is_differentiable(row);
  const auto function = [&](const Tensors& x) {
    Tensors results{row.op(x)};
    if (!has_gradients) return results;
    const Tensor& y = results[0];
    const Tensor weights = reshape(cos(arange(y.numel(), dtype)), y.shape());
    const Tensor loss = sum(weights * (y + 0.25 * square(y)));
    for (const Tensor& gradient : grad(loss, check::floating(x))) results.push_back(gradient);
    return results;
  };
  const Tensors examples = check::tensors_of(row, check::draw(row, 0), dtype);
  const detail::OnnxFunction traced(function, examples);
  traced.model({}).save(model);
  add_run(runs, model, examples, function(examples));
  for (const int64_t batch : {1, 6}) {
    check::OpCase resized = row;
    for (size_t i = 0; i < examples.size(); ++i) {
      std::ranges::transform(traced.input_sizes(i), resized.inputs[i].shape.begin(), [&](const auto& size) {
        return std::holds_alternative<int64_t>(size) ? std::get<int64_t>(size) : batch;
      });
      // The axis that an index selects from may have shrunk.
      resized.inputs[i].choices = std::min(row.inputs[i].choices, batch);
    }
    const Tensors inputs = check::tensors_of(resized, check::draw(resized, batch), dtype);
    try {
      add_run(runs, model, inputs, function(inputs));
    } catch (const InputError&) {  // a variance needs two values
      if (batch > 1) throw;
    }
  }
}

/// Every row in float32, and the first of each name in float64. Refusals go to standard output.
void export_ops(std::ostream& runs) {
  std::set<std::string> seen;
  int number = 0;
  for (const check::OpCase& row : check::op_cases()) {
    for (const DType dtype : {DType::float32, DType::float64}) {
      if (dtype == DType::float64 && !seen.insert(row.name).second) continue;
      std::string name = row.name;
      std::ranges::replace(name, '/', '_');
      try {
        export_row(row, dtype, fmt::format("{} {} {}.onnx", number++, to_string(dtype), name), runs);
      } catch (const InputError& error) {
        fmt::print("{}: {}\n", row.name, error.what());
      }
    }
  }
}

/// Computes something else than its base class, and on images takes only one size.
struct Gated : nn::Mlp {
  using Mlp::Mlp;
  Tensor operator()(const Tensor& x) const { return Mlp::operator()(flatten(x * sin(x), 1)); }
};

struct Threshold : rl::Policy {
  Threshold() : Policy(2, rl::Space::discrete(2), {}) {}
  Tensor act(const Tensor& observations, bool /*greedy*/) const override {
    return (sum(observations, -1, true) > 0).to(DType::float32);
  }
  TensorFile model() const override { return {}; }
};

void export_custom(std::ostream& runs) {
  const Rng rng(0);
  const auto maker = [&](const rl::NetworkSpec&, const Rng&) {
    return rl::Network(Gated({3, 8, 2}, nn::Activation::tanh, rng));
  };
  const rl::DeterministicPolicy gated(rl::make_network(maker, {{3}, 0, 2}, rng),
                                      rl::Space::box({-1, 0}, {4, 2}));
  const Tensor observations = rng.normal({20, 3});
  rl::export_onnx(gated, "network.onnx");
  add_run(runs, "network.onnx", {observations}, {gated.act(observations, true)});

  const Tensor pairs = rng.normal({20, 2});
  rl::export_onnx(Threshold(), "policy.onnx");
  add_run(runs, "policy.onnx", {pairs}, {(sum(pairs, 1) > 0).to(DType::int64)});

  const Tensor images = rng.uniform({4, 3, 5, 6});
  const vision::Classifier classifier(vision::tensor_dataset(images, arange(4)),
                                      Gated({90, 4}, nn::Activation::relu, rng));
  vision::export_onnx(classifier, "classifier.onnx");
  add_run(runs, "classifier.onnx", {images}, {classifier(images)});
}

}  // namespace

int main(int argc, char** argv) {
  const std::string command = argc > 2 ? argv[1] : "";
  if (command == "ops" || command == "custom") {
    std::ofstream runs(argv[2]);
    runs.precision(17);
    command == "ops" ? export_ops(runs) : export_custom(runs);
    return runs.flush() ? 0 : 1;
  }
  if (command != "policy" && command != "classifier") {
    constexpr float kInfinity = std::numeric_limits<float>::infinity();
    const rl::Space grid = rl::Space::box({0, 0, 0, 0}, {3, 3, 3, 3}, {2, 2});
    add("Bounded", grid, rl::Space::box({-1, 0.25, -30}, {4, 0.5, -10}));
    add("Open", grid, rl::Space::box({-kInfinity, 0, -0.01F}, {kInfinity, kInfinity, 0.01F}));
    add("Choices", grid, rl::Space::discrete(4));
    add("States", rl::Space::discrete(4), rl::Space::discrete(4));
    add("StatesToBox", rl::Space::discrete(4), rl::Space::box({-1}, {4}));
    return command_line(argc, argv);
  }
  Shape shape;
  for (int i = 3; i < argc; ++i) shape.push_back(std::stoll(argv[i]));
  std::vector<float> values(shape.numel());
  if (std::fread(values.data(), sizeof(float), values.size(), stdin) != values.size()) return 1;
  const Tensor x = Tensor::from(values, shape);
  values =
      (command == "policy" ? rl::load_policy(argv[2])->act(x, true) : vision::Classifier::load(argv[2])(x))
          .to_vector<float>();
  return std::fwrite(values.data(), sizeof(float), values.size(), stdout) == values.size() ? 0 : 1;
}
