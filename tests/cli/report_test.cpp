#include <fmt/core.h>

#include "cli/fixture.h"

namespace tachy::testing {
namespace {

TEST_CASE_FIXTURE(Vision, "a report reads what training wrote, in formats 2 and 1") {
  succeed(
      "rl train --env Pendulum-v1 --steps 400 --log-every 200 --net-arch 8 --batch-size 8 --eval-episodes 1 "
      "--out rl");
  succeed("vision train --data data --model mlp --epochs 2 --batch-size 20 --log-every 1 --out images");
  std::filesystem::copy(golden("run-v1"), folder / "old");
  std::filesystem::copy(golden("vision-v1"), folder / "old-images");
  const Finished finished = run("report rl images old old-images/ --out r.html --csv r.csv --target -2e3");
  CHECK(finished.status == 0);
  CHECK(std::ranges::count(finished.err, '\n') == 2);
  check_mentions(finished.err, "warning: old: unfinished, at step 50 of 80\n");
  check_mentions(finished.err, "warning: old-images: summary.json is missing; metrics.csv is missing\n");
  check_mentions(finished.out, "(-1367 so far)");
  check_mentions(finished.out, "at least -2000\n");
  const std::string csv = contents_of(folder / "r.csv");
  check_mentions(csv, fmt::format(",rl,0,finished,400,eval_return_mean,{:.12g},",
                                  summary("rl")["eval"]["return_mean"].get<double>()));
  check_mentions(csv, fmt::format(",images,0,finished,4,eval_accuracy,{:.12g},",
                                  summary("images")["eval"]["accuracy"].get<double>()));
  check_mentions(contents_of(folder / "r.html"), "<h2>Pendulum-v1</h2>");
  succeed("report old-images");

  const std::string table = succeed("report rl");
  write_file(folder / "rl/config.toml", "");
  write_file(folder / "rl/summary.json", "{");
  const Finished damaged = run("report rl");
  check_mentions(damaged.err,
                 "config.toml is empty (the checkpoint's copy is used); summary.json is damaged");
  check_mentions(damaged.out, table.substr(0, table.find("time per run")));
}

TEST_CASE_FIXTURE(Fixture, "a report on nothing, or into a run's file, is refused") {
  std::filesystem::copy(golden("run-v1"), folder / "old");
  check_refused("report", "runs is required");
  check_refused("report old none", "cannot read none");
  check_refused("report old/metrics.csv", "it is a file");
  check_refused("report old --target high", "target");
  check_refused("report old --metric eval/return_mean", "did you mean 'eval_return_mean'");
  check_refused("report old --out old/checkpoint.safetensors", "a run's own file");
  write_file(folder / "broken/seed-0/error.txt", "it broke");
  const Finished finished = run("report broken --out r.html");
  CHECK((finished.status == 2 && !std::filesystem::exists(folder / "r.html")));
  check_mentions(finished.err, "broken/seed-0: failed: it broke");
}

}  // namespace
}  // namespace tachy::testing
