// How the cost of gradients and of compile() grows with the length of a program. Linear is a ratio of 10.
//
//   tachy_growth               prints the CPU time of every case at two lengths and at ten times each
//   tachy_growth CASE LENGTH   runs one case once, for a profiler

#include <fmt/core.h>

#include <algorithm>
#include <cstdio>
#include <ctime>
#include <functional>
#include <stdexcept>
#include <string>

#include <tachy/core/autodiff.h>
#include <tachy/core/compile.h>
#include <tachy/core/cpu.h>
#include <tachy/core/image_ops.h>
#include <tachy/core/ops.h>
#include <tachy/nn/optimizers.h>

namespace tachy::bench {
namespace {

using Tensors = std::vector<Tensor>;
using Work = std::function<void()>;

Tensors constants(int64_t count, const Shape& shape) {
  Tensors all;
  for (int64_t i = 0; i < count; ++i) all.push_back(full(shape, 0.05));
  return all;
}

/// The gradients of a recurrent layer with respect to its inputs and weights.
Tensors recurrence(const Tensor& x, const Tensor& weight) {
  Tensor state = zeros_like(x[0]);
  for (int64_t t = 0; t < x.size(0); ++t) state = tanh(matmul(state, weight) + x[t]);
  return grad(sum(state), {x, weight});
}

Work slices_eager(int64_t steps) {
  return [x = ones({steps, 32, 32}), weight = eye(32)] { recurrence(x, weight); };
}

Work slices_replay(int64_t steps) {
  const auto compiled =
      std::make_shared<Compiled<Tensors(Tensor, Tensor)>>(recurrence, CompileOptions{.recheck = false});
  Work work = [compiled, x = ones({steps, 32, 32}), weight = eye(32)] { (*compiled)(x, weight); };
  for (int call = 0; call < 2; ++call) work();
  return work;
}

/// Eager training steps whose losses are summed, so that their histories have to be released.
Work running_loss(int64_t count) {
  const Tensors weights = constants(count, {4});
  return [weights, adam = std::make_shared<nn::Adam>(weights)] {
    Tensor total = zeros({});
    for (int step = 0; step < 4; ++step) {
      Tensor x = ones({4});
      for (const Tensor& weight : weights) x = tanh(x * weight);
      adam->minimize(sum(x));
      total = total + sum(x);
    }
  };
}

// Each of the rest compiles a function, calls it once and destroys it.

Work slices_record(int64_t steps) {
  return [x = ones({steps, 4, 4}), weight = eye(4)] { compile(recurrence)(x, weight); };
}

Tensor dense_layers(Tensor x, const Tensors& weights, const Tensors& biases) {
  for (size_t i = 0; i < weights.size(); ++i) x = tanh(matmul(x, transpose(weights[i])) + biases[i]);
  return x;
}

Work layers_forward(int64_t count) {
  return [weights = constants(count, {8, 8}), biases = constants(count, {8})] {
    compile([&](const Tensor& x) { return dense_layers(x, weights, biases); })(ones({4, 8}));
  };
}

/// An Adam step on the output of `layers`, which takes the weights and the biases.
Work training(Tensor (*layers)(Tensor, const Tensors&, const Tensors&), const Tensors& weights,
              const Tensors& biases, const Shape& input) {
  Tensors parameters = weights;
  parameters.insert(parameters.end(), biases.begin(), biases.end());
  return [=, adam = std::make_shared<nn::Adam>(parameters)] {
    compile([&](const Tensor& x) { adam->minimize(sum(layers(x, weights, biases))); })(ones(input));
  };
}

Work layers_train(int64_t count) {
  return training(dense_layers, constants(count, {8, 8}), constants(count, {8}), {4, 8});
}

Work conv_train(int64_t count) {
  const auto layers = [](Tensor x, const Tensors& weights, const Tensors& scales) {
    for (size_t i = 0; i < weights.size(); ++i)
      x = relu(
          batch_norm(conv2d(x, weights[i]), scales[i], scales[i], zeros({4}), ones({4}), {.training = true}));
    return x;
  };
  return training(layers, constants(count, {4, 4, 1, 1}), constants(count, {4}), {2, 4, 2, 2});
}

Work assigns(int64_t count) {
  return [count, buffer = zeros({count, 4})] {
    compile([&](const Tensor& x) {
      for (int64_t i = 0; i < count; ++i) buffer[i].assign(x + buffer[i / 2]);
    })(ones({4}));
  };
}

Work arguments(int64_t count) {
  return [all = constants(count, {4})] {
    compile([](const Tensors& x) {
      Tensors copies;
      for (const Tensor& each : x) copies.push_back(clone(each));
      Tensors gradients = grad(sum(square(stack(copies))), x);
      for (size_t i = 0; i < x.size(); ++i) x[i].assign(x[i] - gradients[i]);
      return gradients;
    })(all);
  };
}

Work lookups(int64_t steps) {
  return [steps, table = ones({4 * steps, 8})] {
    compile([&](const Tensor& index) {
      Tensor all = take(table, index[0]);
      for (int64_t t = 1; t < steps; ++t) all = concatenate({all, tanh(take(table, index[t]))});
      return grad(sum(square(all)), table);
    })(reshape(arange(2 * steps), {steps, 2}));
  };
}

struct Case {
  std::string_view name;
  Work (*prepare)(int64_t length);
  std::array<int64_t, 2> lengths;
};

constexpr Case kCases[] = {
    {"slices_eager", slices_eager, {128, 512}},      {"slices_replay", slices_replay, {128, 512}},
    {"slices_record", slices_record, {128, 512}},    {"lookups", lookups, {128, 512}},
    {"layers_forward", layers_forward, {400, 1000}}, {"layers_train", layers_train, {400, 1000}},
    {"conv_train", conv_train, {100, 400}},          {"assigns", assigns, {400, 1000}},
    {"arguments", arguments, {400, 1000}},           {"running_loss", running_loss, {400, 1000}},
};

double thread_milliseconds() {
  timespec now{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return 1e3 * static_cast<double>(now.tv_sec) + 1e-6 * static_cast<double>(now.tv_nsec);
}

void run_once(const Case& which, int64_t length) {
  set_num_threads(1);
  const Work work = which.prepare(length);
  const double start = thread_milliseconds();
  work();
  fmt::print("{:.3f} ms\n", thread_milliseconds() - start);
}

/// The shortest time of three runs, each in a new process. Within one process only short programs would find
/// their memory already mapped.
double best_milliseconds(const char* program, const Case& which, int64_t length) {
  std::array<double, 3> times{};
  for (double& time : times) {
    FILE* output = popen(fmt::format("'{}' {} {}", program, which.name, length).c_str(), "r");
    if (output == nullptr || std::fscanf(output, "%lf", &time) != 1 || pclose(output) != 0)
      throw std::runtime_error(fmt::format("{} failed at length {}", which.name, length));
  }
  return std::ranges::min(times);
}

void print_ratios(const char* program, const Case& which) {
  for (const int64_t length : which.lengths) {
    const double shorter = best_milliseconds(program, which, length);
    const double longer = best_milliseconds(program, which, 10 * length);
    fmt::print("{:<15}{:>6}:{:>8.2f} ms{:>7}:{:>9.2f} ms   ratio {:.1f}\n", which.name, length, shorter,
               10 * length, longer, longer / shorter);
  }
}

}  // namespace
}  // namespace tachy::bench

int main(int argc, char** argv) try {
  using namespace tachy::bench;
  if (argc == 1) {
    for (const Case& each : kCases) print_ratios(argv[0], each);
    return 0;
  }
  const Case* named = std::ranges::find(kCases, argv[1], &Case::name);
  if (argc != 3 || named == std::end(kCases)) throw std::runtime_error("usage: tachy_growth [CASE LENGTH]");
  run_once(*named, std::stoll(argv[2]));
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
