#include <atomic>
#include <cmath>
#include <thread>

#include <tachy/core/cpu.h>
#include <tachy/experiment/run/formats.h>
#include <tachy/nn/image_layers.h>
#include <tachy/nn/layers.h>
#include <tachy/vision/evaluate.h>
#include <tachy/vision/trainer.h>
#include <tachy/vision/wide_resnet.h>

#include "support/files.h"
#include "support/tensors.h"
#include "vision/stripes.h"

namespace tachy::testing {
namespace {

using vision::Classifier;
using vision::Trainer;

class Tiny : public nn::Module {
 public:
  explicit Tiny(const Rng& rng)
      : conv_(add_module("conv", nn::Conv2d(2, 4, 3, rng))),
        norm_(add_module("norm", nn::BatchNorm(4))),
        dropout_(add_module("dropout", nn::Dropout(0.1, rng))),
        last_(add_module("last", nn::Linear(4, 3, rng))) {}

  Tensor operator()(const Tensor& x) const {
    return last_(global_avg_pool2d(dropout_(relu(norm_(conv_(x))))));
  }

  void freeze_norm() const { norm_.eval(); }

 private:
  nn::Conv2d conv_;
  nn::BatchNorm norm_;
  nn::Dropout dropout_;
  nn::Linear last_;
};

/// A network whose logits are the normalised pixels.
struct Identity : nn::Module {
  Tensor operator()(const Tensor& x) const { return flatten(x, 1); }
};

TEST_CASE("a Wide ResNet, the mlp and a user's network all learn") {
  const auto data = stripes(100);
  const auto unseen = stripes(60, 1);
  for (const Classifier& classifier : {Classifier(data, {.model = "wrn-10-1"}),
                                       Classifier(data, {.model = "mlp"}), Classifier(data, Tiny(Rng(0)))}) {
    CHECK(evaluate(classifier, unseen).accuracy < 0.8);
    Trainer trainer(classifier, data, {.epochs = 8, .batch_size = 16});
    REQUIRE(trainer.budget() == 56);
    trainer.learn(trainer.budget());
    CHECK(evaluate(classifier, unseen).accuracy > 0.95);
    CHECK(classifier.network().training());
  }
}

TEST_CASE("evaluation counts each sample once, whatever the batch size") {
  // The pixels have a mean of 0.5 and a deviation of 0.5, so each row of logits is [1, -1].
  const auto data = vision::tensor_dataset(broadcast_to(Tensor::from({1, 0}), {5, 1, 1, 2}),
                                           Tensor::from(std::vector{1, 1, 1, 1, 0}));
  const Classifier classifier(data, Identity());
  for (const int64_t batch_size : {1, 2, 3, 5, 7}) {
    const vision::Evaluation result = evaluate(classifier, data, {.batch_size = batch_size});
    CHECK(result.samples == 5);
    CHECK(result.accuracy == 0.2);
    CHECK(result.loss == doctest::Approx(std::log1p(std::exp(-2)) + 2 * 0.8));
  }
  CHECK_ERROR(evaluate(classifier, stripes(4)), "takes images of [batch, 1, height, width]");
  CHECK_ERROR(evaluate(classifier, vision::tensor_dataset(ones({3, 1, 1, 2}), arange(3))), "3 classes");
}

TEST_CASE("input statistics are per channel, and uint8 pixels are divided by 255") {
  const Tensor images = Tensor::from({0, 51, 255, 255, 102, 255, 255, 255}, {2, 2, 1, 2}, DType::uint8);
  const Classifier classifier(vision::tensor_dataset(images, arange(2)), Identity());
  check_close(classifier.state().at("input_mean"), {0.4, 1});
  check_close(classifier.state().at("input_std"), {std::sqrt(0.14), 1});
  check_close(classifier(images)[1], {0, 0.6 / std::sqrt(0.14), 0, 0});
  CHECK_ERROR(Classifier(vision::tensor_dataset(full({2, 1, 2, 2}, NAN), arange(2))), "sample 0");
}

TEST_CASE("a classifier refuses images that hold NaN or infinity") {
  const Classifier classifier(stripes(4), Identity());
  for (const double value : {NAN, INFINITY})
    CHECK_ERROR(classifier(full({1, 2, 8, 8}, value)), "NaN or infinity");
}

TEST_CASE("load_weights gives a user's network the file's image size") {
  const Scratch folder;
  const Classifier first(stripes(4), Identity());
  first.set_preprocessing({.image_size = 1});
  save_safetensors(folder / "model.safetensors", first.model());
  const Classifier second(stripes(4), Identity());
  second.load_weights(folder / "model.safetensors");
  // The filter gives the four columns 1/8, 3/8, 3/8 and 1/8.
  const Tensor columns = broadcast_to(Tensor::from({80, 8, 16, 0}, {4}, DType::uint8), {1, 2, 2, 4});
  check_close(255 * flatten(second.preprocess(columns)), {19, 19});
  CHECK(second(columns).shape() == Shape(1, 2));
}

TEST_CASE("the learning-rate schedules span all steps") {
  const auto rates = [](const std::string& schedule) {
    Trainer trainer(Classifier(stripes(4), Tiny(Rng(0))), stripes(4),
                    {.max_steps = 10, .schedule = schedule});
    std::vector<double> found;
    trainer.learn(trainer.budget(), [&] { return found.push_back(*trainer.metrics().take()[2]), true; });
    return Tensor::from(found);
  };
  check_close(rates("step"), {0.1, 0.1, 0.1, 0.02, 0.02, 0.02, 0.004, 0.004, 0.0008, 0.0008}, 1e-12);
  check_close(rates("cosine"), 0.05 + 0.05 * cos(arange(10, DType::float64) * (M_PI / 10)), 1e-12);
  CHECK_ERROR(rates("cos"), "did you mean 'cosine'");
}

TEST_CASE(
    "weights are the same on any threads, in either layout, and across a stop in mid-epoch and an "
    "evaluation") {
  const auto data = stripes(50);
  const Scratch folder;
  const auto train = [&](int threads, int64_t first, int64_t last, ImageLayout layout = {}) {
    set_num_threads(threads);
    const Classifier classifier(
        data, {.model = "wrn-10-1", .dropout = 0.2, .layout = layout, .seed = first == 0 ? 3U : 4U});
    Trainer trainer(classifier, data, {.epochs = 2, .batch_size = 16}, 3);
    if (first > 0) trainer.load_checkpoint(folder / "saved");
    if (first > 0) evaluate(classifier, data);
    trainer.learn(last - first);
    trainer.save_checkpoint(folder / "saved");
    set_num_threads(0);
    return snapshot(trainer.state());
  };
  const NamedTensors unbroken = train(1, 0, 8);
  train(2, 0, 5, ImageLayout::nchw);
  CHECK(identical(train(2, 5, 8), unbroken));

  const auto load = [&](const vision::DatasetPtr& other, uint64_t seed) {
    Trainer(Classifier(data, {.model = "wrn-10-1", .dropout = 0.2}), other, {.epochs = 2, .batch_size = 16},
            seed)
        .load_checkpoint(folder / "saved");
  };
  CHECK_ERROR(load(stripes(50, 1), 3), "training data");
  CHECK_ERROR(load(data, 4), "seed was 3");
}

TEST_CASE("a model file gives the same logits, and holds no dropout state") {
  const auto data = stripes(8);
  const Scratch folder;
  const Tensor images = Rng(0).uniform({2, 2, 8, 8});
  for (const char* model : {"wrn-16-1", "mlp"}) {
    const Classifier classifier(data, {.model = model, .dropout = 0.3});
    Trainer trainer(classifier, data);
    trainer.step();
    trainer.save_model(folder / "model.safetensors");
    classifier.network().eval();
    CHECK(identical(Classifier::load(folder.path())(images), classifier(images)));
    for (const auto& entry : trainer.model().tensors) CHECK(entry.first.find("dropout") == std::string::npos);

    const Classifier second(stripes(8, 1), {.model = model, .seed = 1});
    second.load_weights(folder / "model.safetensors");
    CHECK(identical(second.model().tensors, classifier.model().tensors));
  }
  CHECK_ERROR(Classifier(data, {.model = "wrn-10-1"}).load_weights(folder.path()),
              "model.safetensors: the tensors do not match wrn-10-1");
  CHECK_ERROR(Classifier::load(folder.path())(zeros({1, 2, 9, 9})), "128 values");
}

TEST_CASE("a model file's metadata gives its architecture, and loading follows the metadata") {
  const Scratch folder;
  const auto path = folder / "model.safetensors";
  TensorFile file = Classifier(stripes(8), {.model = "mlp"}).model();
  CHECK(file.metadata["pixels"] == "64");
  file = Classifier(stripes(8),
                    vision::WideResNet({.depth = 10, .width = 1, .classes = 3, .input_channels = 2}, Rng(0)))
             .model();
  CHECK(file.metadata["model"] == "wrn-10-1");
  CHECK(file.metadata["num_classes"] == "3");
  CHECK(file.metadata["input_channels"] == "2");
  file.metadata["model"] = "wrn-16-1";
  save_safetensors(path, file);
  CHECK_ERROR(Classifier::load(path), "'block1.layer.1.bn1.bias' is missing");
  file.metadata["num_classes"] = "-1";
  save_safetensors(path, file);
  CHECK_ERROR(Classifier::load(path), "num_classes must be at least 1");
  CHECK(!Classifier(stripes(8), Tiny(Rng(0))).model().metadata.contains("model"));
}

TEST_CASE("the error for weights of another network lists the tensors that do not match") {
  const Scratch folder;
  const auto path = folder / "model.safetensors";
  const Classifier classifier(stripes(8), {.model = "wrn-10-1"});
  // The names of torchvision's ResNet, whose first and last layers are named as a Wide ResNet's are.
  save_safetensors(path, {{{"conv1.weight", ones({8, 2, 3, 3})},
                           {"layer1.0.conv1.weight", ones({8, 8, 3, 3})},
                           {"fc.weight", ones({3, 8})}}});
  CHECK_ERROR(Classifier::load(path), "found: conv1.weight, fc.weight, layer1.0.conv1.weight");
  CHECK_ERROR(Classifier::load(path), "missing for wrn-DEPTH-WIDTH: block1.layer.0.conv1.weight");
  CHECK_ERROR(classifier.load_weights(path), "'layer1.0.conv1.weight' is unexpected");
  CHECK_ERROR(classifier.load_weights(path), "'conv1.weight' has shape [8, 2, 3, 3], not [16, 2, 3, 3]");

  // Too narrow to be any Wide ResNet.
  NamedTensors narrow = classifier.model().tensors;
  narrow["block1.layer.0.conv1.weight"] = ones({4, 16, 3, 3});
  narrow["fc.weight"] = ones({3, 8});
  save_safetensors(path, {narrow});
  CHECK_ERROR(Classifier::load(path), "'fc.weight' has shape [3, 8], not [3, 64]");
  CHECK_ERROR(Classifier::load(golden("run-v1")), "actor.layers.0.weight");
}

TEST_CASE("the roles of a trainer's state separate the weights from the optimiser and the generators") {
  const Classifier classifier(stripes(8), Tiny(Rng(0)));
  const Trainer trainer(classifier, stripes(8));
  using experiment::Role;
  CHECK(identical(under_prefix("model.", trainer.state_of({Role::weights, Role::statistics})),
                  classifier.model().tensors));
  CHECK(trainer.state_of({Role::optimizer}).contains("sgd.velocity.0"));
  CHECK(trainer.state_of({Role::loop}).contains("model.dropout.rng"));
}

TEST_CASE("a frozen layer stays frozen through training and evaluation") {
  Tiny net(Rng(0));
  net.freeze_norm();
  const Classifier classifier(stripes(8), std::move(net));
  Trainer trainer(classifier, stripes(8));
  trainer.learn(2, [&] { return evaluate(classifier, stripes(8)).samples == 8; });
  CHECK(classifier.state().at("norm.num_batches_tracked").item<int>() == 0);
}

/// A mock of a data set that seeks in a file and then reads, and so is not thread-safe.
struct Seeking final : vision::Dataset {
  int64_t size() const override { return 16; }
  Shape image_shape() const override { return {2, 4, 4}; }
  int64_t classes() const override { return 3; }
  int64_t read(int64_t index, std::span<float> image) const override {
    position = index;
    std::this_thread::sleep_for(std::chrono::microseconds(300));
    clashes += position == index ? 0 : 1;
    std::ranges::fill(image, index % 3);
    return index % 3;
  }

  mutable std::atomic<int64_t> position = 0, clashes = 0;
};

TEST_CASE("a data set is read by one thread at a time") {
  const auto data = std::make_shared<Seeking>();
  const Classifier classifier(data, Tiny(Rng(0)));
  Trainer trainer(classifier, data);
  trainer.learn(3, [&] { return evaluate(classifier, data).samples == 16; });
  CHECK(data->clashes == 0);
}

TEST_CASE("a loss that is not finite ends training and evaluation") {
  const Classifier diverged(stripes(8), Tiny(Rng(0)));
  diverged.state().at("last.bias").assign(NAN);
  CHECK_ERROR(evaluate(diverged, stripes(8)), "not finite");
  Trainer trainer(Classifier(stripes(8), {.model = "mlp"}), stripes(8), {.learning_rate = 1e20});
  CHECK_ERROR(trainer.learn(20), "try a lower learning rate");
}

TEST_CASE(
    "a model and a checkpoint stored in format version 1 still open, and resume with the same batches") {
  const auto finish = [](bool stored) {
    const auto data = stripes(20);
    Trainer trainer(Classifier(data, Tiny(Rng(stored ? 1 : 0))), data,
                    {.epochs = 3, .batch_size = 8, .flip = stored ? "auto" : "horizontal"}, 7);
    if (stored) trainer.load_checkpoint(golden("vision-v1/checkpoint.safetensors"));
    CHECK(trainer.steps() == (stored ? 4 : 0));
    const Classifier inferring(data, Tiny(Rng(2)));
    inferring.load_weights(golden("vision-v1"));
    CHECK(identical(inferring.model().tensors, trainer.model().tensors) == stored);
    trainer.learn(trainer.budget() - trainer.steps());
    return snapshot(trainer.state());
  };
  const NamedTensors expected = finish(false);
  for (const auto& entry : finish(true)) check_close(entry.second, expected.at(entry.first), 1e-4);

  Trainer on_other_data(Classifier(stripes(20), Tiny(Rng(0))), stripes(20, 1), {.epochs = 3, .batch_size = 8},
                        7);
  CHECK_ERROR(on_other_data.load_checkpoint(golden("vision-v1/checkpoint.safetensors")), "training data");
}

TEST_CASE("a model of format version 1 gains its architecture and its preprocessing as it is read") {
  TensorFile file = experiment::detail::read_model(golden("runs-v1/image/model.safetensors"));
  const experiment::Metadata expected{{"model", "wrn-10-1"},
                                      {"num_classes", "10"},
                                      {"input_channels", "1"},
                                      {"background", "none"},
                                      {"orientation", "exif"}};
  for (const auto& entry : expected) CHECK(file.metadata[entry.first] == entry.second);
}

}  // namespace
}  // namespace tachy::testing
