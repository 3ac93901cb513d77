#include <tachy/core/ops.h>
#include <tachy/vision/train.h>

#include "cli/fixture.h"

namespace tachy::testing {
namespace {

const std::string kTrainImages =
    "vision train --model wrn-10-1 --data data --batch-size 16 --epochs 2 --log-every 2 --eval-every 4 "
    "--dropout 0.1 ";

TEST_CASE_FIXTURE(Vision,
                  "vision: eval repeats a run's score, and its config and a resumed run repeat its bits") {
  check_mentions(succeed(kTrainImages + "--out a --threads 1"), "over 21 samples");
  CHECK(summary("a")["steps"] == 6);
  CHECK(summary("a")["updates"] == 6);
  CHECK(json::parse(succeed("vision eval a --json --batch-size 16")) == summary("a")["eval"]);
  CHECK(json::parse(succeed(
            "vision eval a/model.safetensors --data data --eval-split 'train[:7]' --batch-size 5 --json"))
            ["samples"] == 7);

  succeed("vision train --config a/config.toml --out b --threads 2 --stop-after 4");
  check_mentions(run("vision eval b").err, "unfinished");
  std::filesystem::rename(folder / "data", folder / "moved");
  check_refused("resume b", "is not a folder");
  check_refused("resume b --steps 9", "--weights");
  succeed("resume b --data moved");
  check_same_runs("a", "b");
}

TEST_CASE_FIXTURE(
    Vision, "vision: the algorithms that tune selects are stored with the run, and a resumed run uses them") {
  succeed(kTrainImages + "--out a --conv-algo tune --stop-after 1");
  check_mentions(contents_of(folder / "a/config.toml"), "forward:16x8x8>16,k3x3,p1x1=");
  succeed("vision train --config a/config.toml --out b");
  succeed("resume a");
  check_same_runs("a", "b");
}

TEST_CASE_FIXTURE(Vision,
                  "vision: a named algorithm is used wherever it is supported, and the trace shows it") {
  const std::string trace =
      run(kTrainImages +
          "--out a --max-steps 1 --eval-split none --eval-every 0 --conv-algo winograd --layout nchw --trace")
          .err;
  check_mentions(trace, "1x8x8>16,k3x3,p1x1             | winograd");
  check_mentions(trace, "16x8x8>32,k1x1,s2x2            | direct");
  check_mentions(trace, "waiting for data");
  CHECK(summary("a")["eval"].is_null());
}

TEST_CASE_FIXTURE(Vision, "vision: --weights starts from a model, and --max-steps alone sets the budget") {
  succeed("vision train --model mlp --data data --max-steps 35 --image-size 6 --out a");
  CHECK(summary("a")["steps"] == 35);
  CHECK(json::parse(succeed("vision eval a --json")) == summary("a")["eval"]);
  succeed(
      "vision train --data data --max-steps 1 --learning-rate 0 --seed 1 "
      "--train-split 'train[:9]' --weights a --out b");
  CHECK(identical(model("a"), model("b")));
  succeed("vision train --config a/config.toml --max-steps 37 --out c");
  CHECK(summary("c")["steps"] == 37);
  check_refused("vision train --model wrn-10-1 --data data --weights a --out d",
                "the file's metadata says mlp with 10 classes");
}

TEST_CASE_FIXTURE(Vision, "vision: the classes of a folder must be those of the model") {
  for (const char* name : {"one/train/cat", "one/train/dog", "two/test/cat", "two/test/fox"})
    write_file(folder / name / "a.png", contents_of(golden("pictures/rgb.png")));
  check_refused("vision train --model mlp --data one --out a", "--eval-split none");
  succeed("vision train --model mlp --data one --eval-split none --epochs 1 --out a");
  check_refused("vision eval a --data two", "the class 'fox'");
  check_refused("vision eval a --data data", "the model has 2 classes");
}

TEST_CASE_FIXTURE(Vision,
                  "vision: an unlabelled test folder and names that are not UTF-8 do not stop a run") {
  for (const char* name : {"train/a", "train/caf\xE9", "val/a", "val/caf\xE9", "test", "train/$RECYCLE.BIN"})
    write_file(folder / "set" / name / "a.png", contents_of(golden("pictures/rgb.png")));
  check_refused("vision train --model mlp --data set --eval-split test --out a", "--eval-split");
  check_mentions(succeed("vision train --model mlp --data set --epochs 1 --out a"), "over 2 samples of val");
}

TEST_CASE_FIXTURE(
    Vision, "vision: an invalid batch is an input error, and at the first step it leaves no run behind") {
  check_refused(kTrainImages + "--out a --image-size 4 --batch-size 1", "more than one value");
  const Finished later = run(kTrainImages + "--out a --image-size 4 --batch-size 13 --quiet");
  CHECK(later.status == 2);
  check_mentions(later.err, "choose another batch size\nThe checkpoint of step 0");
}

TEST_CASE_FIXTURE(Vision, "vision: bad input is refused before a folder is made") {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"--model wrn16-4", "did you mean 'wrn-16-4'"},
      {"--model wrn-18-4", "6n + 4"},
      {"--model wrn-16-99999", "not enough memory"},
      {"--conv-algo winnograd", "'winograd'"},
      {"--layout last", "unknown layout"},
      {"--schedule linear", "cosine"},
      {"--flip vertical", "horizontal"},
      {"--background gray", "'grey'"},
      {"--eval-split 'train[-3:]'", "3 images of the evaluation split"},
      {"--eval-split none", "--eval-every has no effect with --eval-split none"},
      {"--epochs 0", "at least 1"},
      {"--dropout 1", "dropout"},
      {"--data nowhere", "nowhere"},
      {"--train-split 'train[50:]'", "is empty"},
      {"--weights nothing", "nothing"},
      {"--steps 5", "--max-steps"},
      {"--weights ''", "needs a path"},
      {"--data 'donn\xE9s'", "UTF-8"}};
  for (const auto& [flags, cause] : cases) check_refused(kTrainImages + "--out a " += flags, cause);
  check_refused("vision train --out a", "--data");
  CHECK(!std::filesystem::exists(folder / "a"));
}

TEST_CASE_FIXTURE(Vision, "vision: the digits of IDX files are not flipped") {
  succeed(kTrainImages + "--max-steps 1 --out a");
  succeed(kTrainImages + "--max-steps 1 --flip none --out b");
  succeed(kTrainImages + "--max-steps 1 --flip horizontal --out c");
  check_same_runs("a", "b");
  CHECK(!identical(model("a"), model("c")));
}

TEST_CASE_FIXTURE(Vision,
                  "vision: a run's memory is estimated, and too much is refused before the data is read") {
  const auto megabytes = [&](const char* side) {
    return vision::memory_needed({{"data", folder / "data"}, {"model", "mlp"}, {"image_size", side}}) / 1e6;
  };
  // A million pixels: 61 images as bytes, and 512 weights for each pixel with their gradients and momenta.
  CHECK(megabytes("1000") > 61 + 512 * 4 * 3);
  CHECK(megabytes("1000") < 1.2 * (61 + 512 * 4 * 3));
  write_file(folder / "data/train-labels-idx1-ubyte", "damaged");
  check_refused("vision train --model wrn-40-10 --data data --image-size 4096 --out a",
                "not enough memory for this run");
}

TEST_CASE_FIXTURE(Vision, "vision: a config stored in format version 1 still opens") {
  std::filesystem::copy(golden("vision-v1/config.toml"), folder.path());
  succeed("vision train --config config.toml --data data --out a");
  CHECK(summary("a")["steps"] == 3);

  // Format 1 ignored eval_every in a run without evaluation.
  write_file(folder / "ignored.toml",
             "format_version = 1\ndata = 'data'\neval_split = 'none'\neval_every = 1");
  succeed("vision train --config ignored.toml --model mlp --max-steps 1 --out b");
}

TEST_CASE_FIXTURE(Vision, "vision: every command names the tensors of another network's weights") {
  save_safetensors(folder / "resnet.safetensors", {{{"conv1.weight", ones({8, 1, 3, 3})},
                                                    {"layer1.0.bn1.bias", ones({8})},
                                                    {"fc.weight", ones({10, 8})}}});
  for (const char* command :
       {"vision train --data data --out a --weights",
        "vision train --model wrn-10-1 --data data --out a --weights", "vision eval --data data", "export"})
    check_refused(std::string(command) + " resnet.safetensors", "layer1.0.bn1.bias");
}

}  // namespace
}  // namespace tachy::testing
