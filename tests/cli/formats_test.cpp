// Stored runs keep opening. golden/make_runs.py wrote those of format 1, with the release of that format.

#include <tachy/experiment/run/csv.h>

#include "cli/fixture.h"

namespace tachy::testing {
namespace {

namespace fs = std::filesystem;

/// The cells of a metrics.csv that are not empty, by step and column, without train_seconds.
std::map<std::pair<double, std::string>, double> cells_of(const fs::path& path) {
  std::map<std::pair<double, std::string>, double> cells;
  std::istringstream lines(contents_of(path));
  std::string line;
  std::getline(lines, line);
  const std::vector<std::string> names = experiment::detail::csv_cells(line);
  while (std::getline(lines, line)) {
    const experiment::detail::Row row = experiment::detail::csv_numbers(line).value();
    for (size_t i = 0; i < row.size(); ++i) {
      if (row[i] && names.at(i) != "train_seconds") cells[{row.front().value(), names.at(i)}] = *row[i];
    }
  }
  return cells;
}

TEST_CASE_FIXTURE(Fixture, "runs of format 1 evaluate, resume and report as their release did") {
  fs::copy(golden("runs-v1"), folder.path(), fs::copy_options::recursive);
  // Another instruction set rounds differently, so the metrics need only be close.
  const auto near = [](double value) { return doctest::Approx(value).epsilon(1e-3); };
  for (const std::string name : {"off-policy", "on-policy", "image"}) {
    CAPTURE(name);
    const std::string data = name == "image" ? " --data data" : "";
    const json scores = json::parse(
        succeed(name == "image" ? "vision eval image --json" + data : "rl eval --episodes 2 --json " + name));
    const json stored = json::parse(contents_of(folder / (name + ".json")));
    for (const auto& [key, value] : stored.items()) CHECK(scores.at(key).get<double>() == near(value));
    check_mentions(succeed("report " + name), "1 unfinished");

    succeed(std::string("resume ").append(name).append(data));
    const auto cells = cells_of(folder / name / "metrics.csv");
    for (const auto& [place, value] : cells_of(folder / (name + ".csv")))
      CHECK(cells.at(place) == near(value));
    CHECK(summary(name)["format_version"] == 2);
    CHECK(!fs::exists(folder / name / "metrics.edited.csv"));
    CHECK(!fs::exists(folder / name / "config.edited.toml"));
    const Finished report = run("report " + name);
    CHECK_MESSAGE((report.status == 0 && report.err.empty()), report.err);
  }
}

// golden/run-v2 has the checkpoint and the model of `tachy rl train` with the options of runs-v1/off-policy.
TEST_CASE_FIXTURE(Fixture, "a run of format 2 evaluates and resumes as the same run of format 1 did") {
  fs::copy(golden("run-v2"), folder / "a");
  const auto near = [](const json& value) { return doctest::Approx(value.get<double>()).epsilon(1e-3); };
  CHECK(json::parse(succeed("rl eval a --episodes 2 --json")).at("return_mean").get<double>() ==
        near(json::parse(contents_of(golden("runs-v1/off-policy.json"))).at("return_mean")));
  succeed("resume a");
  CHECK(cells_of(golden("runs-v1/off-policy.csv")).at({120, "eval_return_mean"}) ==
        near(summary("a")["eval"]["return_mean"]));
}

TEST_CASE_FIXTURE(Fixture, "a run of format 1 resumes without its model") {
  fs::copy(golden("runs-v1/off-policy"), folder / "a");
  write_file(folder / "a/model.safetensors", "damaged");
  succeed("resume a");
}

TEST_CASE_FIXTURE(Fixture, "a checkpoint of format 1 with one type in the place of another is refused") {
  fs::copy(golden("runs-v1/off-policy"), folder / "a");
  std::string bytes = contents_of(folder / "a/checkpoint.safetensors");
  write_file(folder / "a/checkpoint.safetensors", bytes.replace(bytes.find("F64"), 3, "I64"));
  check_refused("resume a", "is damaged");
}

}  // namespace
}  // namespace tachy::testing
