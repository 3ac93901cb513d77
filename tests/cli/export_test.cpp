// The files' results are checked in tests/python/onnx_test.py.

#include <tachy/core/ops.h>
#include <tachy/experiment/run/formats.h>
#include <tachy/rl/onnx.h>
#include <tachy/vision/onnx.h>

#include "cli/fixture.h"

namespace tachy::testing {
namespace {

namespace fs = std::filesystem;

rl::GreedyPolicy policy_of(const rl::Network& network) {
  const auto maker = [&](const rl::NetworkSpec&, const Rng&) { return network; };
  return {rl::make_network(maker, {{3}, 0, 2}, Rng(0)), rl::Space::discrete(2)};
}

vision::DatasetPtr some_images() { return vision::tensor_dataset(Rng(0).uniform({4, 3, 8, 8}), arange(4)); }

TEST_CASE_FIXTURE(Fixture, "export goes beside the model, or where it is told") {
  fs::copy(golden("run-v1"), folder / "old");
  const Finished finished = run("export old");
  CHECK(finished.status == 0);
  CHECK(finished.out == "wrote the policy to old/model.onnx\n");
  check_mentions(finished.err, "the run is unfinished");
  const std::string bytes = contents_of(folder / "old/model.onnx");
  check_mentions(bytes, "Pendulum-v1");

  fs::copy(folder / "old/model.safetensors", folder / "mine.safetensors");
  succeed("export mine.safetensors");
  CHECK(contents_of(folder / "mine.onnx") == bytes);
  succeed("export old --out new/folder/a.onnx");
  CHECK(contents_of(folder / "new/folder/a.onnx") == bytes);

  write_file(folder / "kept.onnx", "before");
  const Finished full = run("export old --out kept.onnx", with_fault("FULL_FROM", 1));
  CHECK(full.status == 1);
  check_mentions(full.err, "No space left");
  CHECK(contents_of(folder / "kept.onnx") == "before");
}

TEST_CASE_FIXTURE(Fixture, "export refuses what is no model, and never replaces a model or a run's file") {
  fs::copy(golden("run-v1"), folder / "old");
  fs::copy(golden("sweep-v1/sweep.json"), folder.path());
  fs::copy(golden("types.safetensors"), folder.path());
  fs::copy(folder / "old/model.safetensors", folder / "mine.onnx");
  fs::create_symlink("old/checkpoint.safetensors", folder / "link.onnx");
  fs::rename(folder / "old/config.toml", folder / "moved");
  fs::create_symlink("../moved", folder / "old/config.toml");
  check_refused("export", "run is required");
  check_refused("export none", "cannot read none");
  check_refused("export .", "is a sweep");
  check_refused("export old/checkpoint.safetensors", "it is a checkpoint");
  check_refused("export old/metrics.csv", "old/metrics.csv");
  check_refused("export types.safetensors", "types.safetensors");
  check_refused("export old --out ''", "needs a path");
  check_refused("export old --out old", "is a folder");
  for (const std::string out : {"old/model.safetensors", "old/metrics.csv", "link.onnx", "moved"})
    check_refused("export old --out " + out, "a run's own file");
  check_refused("export old --out types.safetensors", "the name of a model file");
  check_refused("export mine.onnx", "the name of a model file");
  for (const fs::directory_entry& file : fs::directory_iterator(golden("run-v1")))
    CHECK(contents_of(folder / "old" / file.path().filename()) == contents_of(file));
  CHECK(contents_of(folder / "mine.onnx") == contents_of(golden("run-v1/model.safetensors")));
}

TEST_CASE_FIXTURE(Fixture, "what is in memory exports as its model file does, in any mode") {
  const rl::GreedyPolicy policy = policy_of(nn::Mlp({3, 4, 2}, nn::Activation::gelu, Rng(0)));
  experiment::detail::write_model(folder / "policy.safetensors", policy.model());
  rl::export_onnx(policy, folder / "a.onnx");
  succeed("export policy.safetensors");
  CHECK(contents_of(folder / "a.onnx") == contents_of(folder / "policy.onnx"));

  const vision::Classifier classifier(some_images(), {.model = "wrn-10-1", .dropout = 0.5});
  save_safetensors(folder / "wrn.safetensors", classifier.model());
  vision::export_onnx(classifier, folder / "a.onnx");
  CHECK(classifier.network().training());
  CHECK(succeed("export wrn.safetensors") == "wrote the classifier to wrn.onnx\n");
  CHECK(contents_of(folder / "a.onnx") == contents_of(folder / "wrn.onnx"));
}

TEST_CASE_FIXTURE(Fixture, "export refuses a model file whose network it cannot build, and weights of NaN") {
  const fs::path out = folder / "a.onnx";
  experiment::detail::write_model(folder / "own.safetensors", policy_of(nn::Linear(3, 2, Rng(0))).model());
  check_refused("export own.safetensors --out a.onnx", "its actor is a network of your own");

  const rl::GreedyPolicy policy = policy_of(nn::Mlp({3, 2}, nn::Activation::relu, Rng(0)));
  CHECK_ERROR(rl::export_onnx(policy, ""), "needs the name of a file");
  policy.state().at("layers.0.bias").assign(std::numeric_limits<float>::quiet_NaN());
  CHECK_ERROR(rl::export_onnx(policy, out), "'actor.layers.0.bias' holds NaN");
  CHECK(!fs::exists(out));
}

}  // namespace
}  // namespace tachy::testing
