#include <tachy/core/cpu.h>
#include <tachy/core/safetensors.h>
#include <tachy/nn/losses.h>
#include <tachy/nn/optimizers.h>
#include <tachy/vision/classifier.h>
#include <tachy/vision/wide_resnet.h>

#include "support/files.h"
#include "support/tensors.h"

namespace tachy::testing {
namespace {

using vision::WideResNet;

TEST_CASE("the networks have the paper's sizes") {
  CHECK(WideResNet({.depth = 16, .width = 4}, Rng(0)).parameter_count() == 2'748'890);
  CHECK(WideResNet({.depth = 28, .width = 10}, Rng(0)).parameter_count() == 36'479'194);
  CHECK_ERROR(WideResNet({.depth = 18}, Rng(0)), "6n + 4");
  CHECK_ERROR(WideResNet({.width = 1'000'000}, Rng(0)), "not enough memory");
}

/// Every 97th element. The golden file holds no more than that, to stay small.
Tensor thinned(const Tensor& x) { return slice(flatten(x), 0, 0, x.numel(), 97); }

/// Sets the weights by the formula in tests/golden/make_wrn.py, so that the golden file need not store them.
void set_weights(const WideResNet& net) {
  for (const auto& [name, weights] : net.named_parameters()) {
    const Tensor wave = sin(square(arange(weights.numel(), DType::float64) + name.size()));
    weights.assign(reshape(weights.rank() == 1 ? 0.5 + 0.4 * wave : 0.1 * wave, weights.shape()));
  }
}

TEST_CASE("logits, gradients, running statistics and three steps of SGD agree with PyTorch") {
  const NamedTensors file = load_safetensors(golden("wrn.safetensors")).tensors;
  const Tensor& images = file.at("images");
  for (const char* name : {"auto", "gemm", "direct", "winograd"}) {
    CAPTURE(std::string(name));
    const WideResNet net({.depth = 16, .width = 1, .conv_algorithm = parse_conv_algorithm(name)}, Rng(0));
    set_weights(net);
    nn::Sgd sgd(net.parameters(),
                {.learning_rate = 0.01, .momentum = 0.9, .nesterov = true, .weight_decay = 5e-4});
    const auto step = compile([&] {
      const Tensor logits = net(images);
      const Tensor loss = nn::cross_entropy(logits, file.at("labels"), 0.1);
      std::vector<Tensor> gradients;
      for (const auto& entry : net.named_parameters()) gradients.push_back(thinned(grad(loss, entry.second)));
      sgd.minimize(loss);
      return std::pair(logits, concatenate(gradients));
    });
    const auto [logits, gradients] = step();
    check_close(logits, file.at("logits"), 1e-4);
    check_close(gradients, file.at("gradients"), 1e-4);
    step();
    step();
    NamedTensors state = net.state();
    const NamedTensors expected = under_prefix("after.", file);
    for (auto& entry : state) entry.second = thinned(entry.second);
    check_assignable(state, expected);
    for (const auto& entry : expected) check_close(state.at(entry.first), entry.second, 1e-4);
    net.eval();
    check_close(compile([&] { return net(images); })(), file.at("eval_logits"), 1e-4);

    // A file as PyTorch's DataParallel would save it: no metadata, and a prefix on each name.
    const Scratch folder;
    NamedTensors foreign = with_prefix("module.", net.state());
    foreign.insert({{"input_mean", full({1, 3, 1, 1}, 0.5)}, {"input_std", full({3}, 0.25)}});
    save_safetensors(folder / "torch.safetensors", {foreign});
    check_close(vision::Classifier::load(folder / "torch.safetensors")(images * 0.25 + 0.5),
                file.at("eval_logits"), 1e-4);
  }
}

int lines_with(const std::vector<OpProfile>& ops, const std::string& part) {
  return static_cast<int>(std::ranges::count_if(
      ops, [&](const OpProfile& op) { return op.description.find(part) != std::string::npos; }));
}

TEST_CASE("a step fuses all image ops, allocates nothing, and gives the same bits on any number of threads") {
  const Tensor images = Rng(1).normal({8, 3, 16, 16});
  const auto train = [&](int threads) {
    set_num_threads(threads);
    const WideResNet net({.depth = 16, .width = 2}, Rng(0));
    nn::Sgd sgd(net.parameters(), {.learning_rate = 0.1, .momentum = 0.9});
    const auto step = compile([&] { sgd.minimize(nn::cross_entropy(net(images), arange(8))); });
    step();
    step();  // the second call records again, to check for stale values
    CHECK(allocations_in(std::ref(step)) == 0);
    CHECK(lines_with(step.profile(), "= batch_norm+relu(") == 1);
    CHECK(lines_with(step.profile(), "= batch_norm+relu+conv2d+add(") == 6);
    CHECK(lines_with(step.profile(), "= batch_norm+relu+conv2d_weight_grad(") == 15);
    CHECK(lines_with(step.profile(), "= conv2d_input_grad+add(") == 3);
    CHECK(lines_with(step.profile(), " batch_norm_grad+add+relu(") == 3);
    CHECK(lines_with(step.profile(), "relu_grad") == 0);
    net.eval();
    const auto infer = compile([&] { return net(images); });
    infer();
    CHECK(lines_with(infer.profile(), "+batch_norm+relu(") == 10);
    set_num_threads(0);
    return snapshot(net.state());
  };
  CHECK(identical(train(1), train(2)));
}

}  // namespace
}  // namespace tachy::testing
