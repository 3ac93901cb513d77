// Trains a small custom network on images held in tensors.

#include <iostream>

#include <tachy/tachy.h>

using namespace tachy;

class SmallNet : public nn::Module {
 public:
  explicit SmallNet(const Rng& rng)
      : conv_(add_module("conv", nn::Conv2d(1, 8, 3, rng, {.padding = 1}))),
        norm_(add_module("norm", nn::BatchNorm(8))),
        last_(add_module("last", nn::Linear(8, 2, rng))) {}

  Tensor operator()(const Tensor& x) const {
    return last_(global_avg_pool2d(max_pool2d(relu(norm_(conv_(x))), 2)));
  }

 private:
  nn::Conv2d conv_;
  nn::BatchNorm norm_;
  nn::Linear last_;
};

/// Noisy waves that run down the image (class 0) or across it (class 1).
vision::DatasetPtr waves(int64_t count, const Rng& rng) {
  const Tensor labels = rng.integers({count}, 2);
  const Tensor across =
      sin(arange(12) + rng.uniform({count, 1, 12, 1}, 0, 0.1) + rng.uniform({count, 1, 1, 1}, 0, 6));
  const Tensor clean = where(reshape(labels, {count, 1, 1, 1}) == 1, across, transpose(across));
  return vision::tensor_dataset(0.5 + 0.2 * clean + 0.1 * rng.normal(clean.shape()), labels);
}

int main() {
  const Rng rng(0);
  const vision::DatasetPtr train = waves(512, rng);
  const vision::Classifier classifier(train, SmallNet(rng));

  vision::Trainer trainer(classifier, train, {.epochs = 4, .batch_size = 32});
  trainer.learn(trainer.budget());

  const vision::Evaluation result = vision::evaluate(classifier, waves(200, rng));
  std::cout << "accuracy " << result.accuracy << " over " << result.samples << " new images\n";
  return result.accuracy > 0.95 ? 0 : 1;
}
