// How the cost of gradients and of compile() grows with the length of a program. Linear is a ratio of 10.
//
//   tachy_growth               prints the CPU time of every case at two lengths and at ten times each
//   tachy_growth CASE LENGTH   runs one case once, for a profiler

#include <fmt/core.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <ctime>
#include <functional>
#include <stdexcept>
#include <string>

#include <tachy/tachy.h>

namespace tachy::bench {
namespace {

using Tensors = std::vector<Tensor>;
using Work = std::function<void()>;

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

/// Compiles the recurrence, calls it once and destroys it.
Work slices_record(int64_t steps) {
  return [x = ones({steps, 4, 4}), weight = eye(4)] { compile(recurrence)(x, weight); };
}

/// Compiles a chain of distinct layers, with an Adam step if `kTrains`, calls it once and destroys it.
template <bool kTrains>
Work layers(int64_t count) {
  Tensors parameters;  // each layer's weight, then its bias
  for (int64_t i = 0; i < 2 * count; ++i)
    parameters.push_back(full(i % 2 == 0 ? Shape(8, 8) : Shape{8}, 0.05));
  return [parameters, adam = std::make_shared<nn::Adam>(parameters)] {
    compile([&](Tensor x) {
      for (size_t i = 0; i < parameters.size(); i += 2)
        x = tanh(matmul(x, transpose(parameters[i])) + parameters[i + 1]);
      if (kTrains) adam->minimize(sum(x));
      return x;
    })(ones({4, 8}));
  };
}

struct Case {
  std::string_view name;
  Work (*prepare)(int64_t length);
  std::array<int64_t, 2> lengths;
};

constexpr Case kCases[] = {
    {"slices_eager", slices_eager, {128, 512}},   {"slices_replay", slices_replay, {128, 512}},
    {"slices_record", slices_record, {128, 512}}, {"layers_forward", layers<false>, {400, 1000}},
    {"layers_train", layers<true>, {400, 1000}},
};

double milliseconds(const Case& which, int64_t length) {
  set_num_threads(1);
  const Work work = which.prepare(length);
  const std::clock_t start = std::clock();
  work();
  return 1e3 * static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
}

/// The shortest time of seven runs, each in a new process. Within one process only short programs would find
/// their memory already mapped.
double best_milliseconds(const Case& which, int64_t length) {
  std::array<double, 7> times{};
  for (double& time : times) {
    std::array<int, 2> ends{};
    if (pipe(ends.data()) != 0) throw std::runtime_error("cannot make a pipe");
    if (fork() == 0) {
      time = milliseconds(which, length);
      _exit(write(ends[1], &time, sizeof time) < 0 ? 1 : 0);
    }
    close(ends[1]);
    if (read(ends[0], &time, sizeof time) != sizeof time)
      throw std::runtime_error(fmt::format("{} failed at length {}", which.name, length));
    close(ends[0]);
    wait(nullptr);
  }
  return std::ranges::min(times);
}

void print_ratios(const Case& which) {
  for (const int64_t length : which.lengths) {
    const double shorter = best_milliseconds(which, length);
    const double longer = best_milliseconds(which, 10 * length);
    fmt::print("{:<15}{:>6}:{:>8.2f} ms{:>7}:{:>9.2f} ms   ratio {:.1f}\n", which.name, length, shorter,
               10 * length, longer, longer / shorter);
  }
}

}  // namespace
}  // namespace tachy::bench

int main(int argc, char** argv) try {
  using namespace tachy::bench;
  if (argc == 1) {
    for (const Case& each : kCases) print_ratios(each);
    return 0;
  }
  const Case* named = std::ranges::find(kCases, argv[1], &Case::name);
  if (argc != 3 || named == std::end(kCases)) throw std::runtime_error("usage: tachy_growth [CASE LENGTH]");
  fmt::print("{:.3f} ms\n", milliseconds(*named, std::stoll(argv[2])));
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
