// When "auto" takes a GPU, and what it says when it does not.

#include "cli/fixture.h"
#include "cuda/simulated/fixture.h"

namespace tachy::testing {
namespace {

const std::string kWide =
    "rl train --env Pendulum-v1 --no-preset --learning-starts 5 --steps 2 --eval-episodes 0 --overwrite ";

std::string choice(const std::string& precision = "fp32") {
  experiment::RunOptions options{.precision = precision};
  std::string line = experiment::choose_device(options, 1e12);
  CHECK(line.starts_with("device: " + options.device + ","));
  return line;
}

TEST_CASE_FIXTURE(Simulated, "auto does not take a GPU on which a library or a graph gives wrong results") {
  for (const char* defect : {"products", "graphs"}) {
    const Simulated machine;
    settings.defect = defect;
    INFO(settings.defect);
    const std::string line = choice();
    check_mentions(line, "device: cpu, since cuda:0 failed its self-test");
    check_mentions(line, "differs by");
    // A defect that comes and goes must not slip through on a second try.
    settings.defect = "";
    CHECK(choice() == line);
    CHECK_ERROR(experiment::prepare({.device = "cuda:0"}), "failed its self-test");
  }
}

TEST_CASE_FIXTURE(Simulated, "a GPU that passes is tested once, and the caller's settings stay") {
  set_precision(Precision::tf32);
  const int64_t before_test = simulator::counts().graph_launches;
  check_mentions(choice(), "device: cuda:0");
  const simulator::Counts after_test = simulator::counts();
  CHECK(after_test.graph_launches > before_test);
  CHECK(current_precision() == Precision::tf32);
  CHECK(conv_picks().empty());
  check_mentions(choice(), "device: cuda:0");
  CHECK(simulator::counts().kernel_launches == after_test.kernel_launches);
}

TEST_CASE("auto passes over a GPU that is busy or full") {
  simulator::Settings& settings = simulator::settings();
  const simulator::Settings before = settings;
  settings.busy_device = 0;
  check_mentions(choice(), "device: cuda:1");
  settings = before;
  settings.memory_bytes = size_t{200} << 20;
  check_mentions(choice(), "device: cpu, since cuda:0 has only");
  settings = before;
  check_mentions(choice(), "device: cuda:0");
}

TEST_CASE_FIXTURE(Simulated, "code that the driver cannot load is reported with what to update") {
  settings.has_native_code = false;
  settings.driver_version = 12000;
  const std::string line = choice();
  check_mentions(line, "device: cpu, since");
  check_mentions(line, "the driver supports CUDA 12.0");
  check_mentions(line, "update the NVIDIA driver");
}

TEST_CASE_FIXTURE(Fixture,
                  "a cached self-test result holds for one card and driver, and tachy check renews it") {
  const std::string machine = "XDG_CACHE_HOME=$PWD/cache TACHY_SIMULATOR_DEVICES=1 ";
  const std::string broken = machine + "TACHY_SIMULATOR_DEFECT=convolutions ";
  const auto says = [&](const std::string& arguments, const std::string& environment, const std::string& part,
                        int status = 0) {
    const Finished finished = run(arguments, environment);
    CHECK_MESSAGE(finished.status == status, finished.err);
    check_mentions(finished.err + finished.out, part);
  };
  says(kWide + "--out a", machine, "device: cuda:0");
  says(kWide + "--out b", broken, "device: cuda:0");
  says(kWide + "--out b", broken + "TACHY_SIMULATOR_DRIVER=99000", "cpu, since cuda:0 failed its self-test");
  says("resume a --steps 3", broken + "TACHY_SIMULATOR_DRIVER=99000", "failed its self-test", 2);
  says("resume a --steps 3", broken + "TACHY_SIMULATOR_DRIVER=99000 TACHY_CUDA_SELF_TEST=off", "");
  says(kWide + "--out b --device cuda:1", broken + "TACHY_SIMULATOR_DEVICES=2", "failed its self-test", 2);

  says("check --only precisions", broken, "FAILED", 1);
  says(kWide + "--out b", machine + "TACHY_CUDA_SELF_TEST=off", "device: cpu, since cuda:0 failed");
}

TEST_CASE_FIXTURE(Fixture, "auto stays on the CPU with a GPU or a driver that is too old") {
  const auto reason = [&](const std::string& environment, const std::string& flags = "") {
    const Finished finished = run(kWide + "--out a --quiet " + flags, environment);
    CHECK_MESSAGE(finished.status == 0, finished.err);
    check_mentions(finished.err, "warning: running on the CPU, since");
    return finished.err;
  };
  check_mentions(reason("TACHY_SIMULATOR_SM=61"), "no code for this GPU");
  check_mentions(reason("TACHY_SIMULATOR_SM=75", "--precision bf16"), "bf16 needs sm_80");
  check_mentions(reason("TACHY_SIMULATOR_DRIVER=11080"), "the driver supports CUDA 11.8");
}

TEST_CASE_FIXTURE(Fixture, "pip's cuDNN comes before the system's, and a part that does not load is named") {
  const std::filesystem::path pip = folder / "venv/lib/python3.12/site-packages/nvidia/cudnn/lib";
  write_file(pip / "libcudnn.so.9", contents_of(TACHY_CUDNN_LIBRARY));
  write_file(pip / "libcudnn_graph.so.9", "a damaged download");
  for (const std::string& environment :
       {"VIRTUAL_ENV=" + (folder / "venv").string(), "LD_LIBRARY_PATH=" + pip.string()}) {
    const Finished info = run("info", environment);
    CHECK(info.status == 0);
    check_mentions(info.out, "Simulated GPU");
    check_mentions(info.out, pip / "libcudnn_graph.so.9");
    const Finished trained = run(kWide + "--out a", environment);
    CHECK(trained.status == 0);
    check_mentions(trained.err, "device: cpu, since");
  }
}

}  // namespace
}  // namespace tachy::testing
