#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <cmath>
#include <sstream>

#include <tachy/experiment/report.h>
#include <tachy/experiment/report/output.h>
#include <tachy/experiment/run/csv.h>
#include <tachy/experiment/run/run_folder.h>

#include "support/errors.h"
#include "support/files.h"

namespace tachy::testing {
namespace {

namespace fs = std::filesystem;
namespace report = experiment::detail::report;
using experiment::Report;
using experiment::ReportOptions;
using nlohmann::json;
using Texts = std::vector<std::string>;

size_t count_of(const std::string& text, const std::string& part) {
  size_t count = 0;
  for (size_t at = 0; (at = text.find(part, at)) != std::string::npos; ++at) ++count;
  return count;
}

struct Runs {
  /// A finished run, evaluated every 10 steps and every second. Its loss is the negative of its score.
  void add(const std::string& name, int seed, const std::vector<double>& scores,
           const std::string& options = "env = 'E'") const {
    write_file(scratch / name / "config.toml", fmt::format("algo = 'sac'\nseed = {}\n{}\n", seed, options));
    std::string rows = "step,updates,train_seconds,loss,eval_return_mean\n";
    for (size_t i = 1; i <= scores.size(); ++i)
      rows += fmt::format("{0}0,{0},{0},{1},{2}\n", i, -scores[i - 1], scores[i - 1]);
    write_file(scratch / name / "metrics.csv", rows);
    const json summary{{"format_version", 2},
                       {"finished", true},
                       {"steps", 10 * scores.size()},
                       {"updates", scores.size()},
                       {"eval_step", 10 * scores.size()},
                       {"threads", 1},
                       {"device", "cpu"},
                       {"seconds", {{"train", scores.size()}, {"eval", 0.5}, {"other", 0.25}}},
                       {"eval", {{"return_mean", scores.back()}}}};
    write_file(scratch / name / "summary.json", summary.dump());
  }

  void patch(const std::string& name, const json& changes) const {
    json summary = json::parse(contents_of(scratch / name / "summary.json"));
    summary.update(changes);
    write_file(scratch / name / "summary.json", summary.dump());
  }

  Report all(const ReportOptions& options = {}) const { return Report({scratch.path()}, options); }

  /// Of the CSV.
  Texts column(const std::string& name, const ReportOptions& options = {}) const {
    std::istringstream lines(all(options).csv());
    std::string line;
    std::getline(lines, line);
    const Texts header = experiment::detail::csv_cells(line);
    Texts cells;
    while (std::getline(lines, line))
      cells.push_back(
          experiment::detail::csv_cells(line).at(std::ranges::find(header, name) - header.begin()));
    return cells;
  }

  Scratch scratch;
};

TEST_CASE_FIXTURE(
    Runs, "scores of 0.5, 0.9 and 0.95 at 1, 2 and 3 s reach 0.9 in 2 s, and a loss is reached from above") {
  add("a", 0, {0.5, 0.9, 0.95});
  CHECK(column("seconds_to_target", {.target = 0.9}) == Texts{"2"});
  CHECK(column("steps_to_target", {.target = 0.9}) == Texts{"20"});
  CHECK(column("seconds_to_target", {.target = 0.96}) == Texts{""});
  CHECK(column("seconds_to_target", {"loss", -0.9}) == Texts{"2"});
  CHECK(column("target") == Texts{"0.905"});  // 0.5 + 0.9 * 0.45
  CHECK(column("target", {"loss"}) == Texts{"-0.905"});
  check_mentions(all().table(), "none: one seed");
  CHECK_ERROR(all({"lsos"}), "did you mean 'loss'");

  add("b", 1, {0.9, 0.9, 0.9});
  add("c", 2, {0, 0, 0});
  const auto comparison = report::compare({scratch.path()}, {.target = 0.9});
  const report::Group& group = comparison->tasks.at(0).groups.at(0);
  CHECK((group.reached == 2 && group.seconds_to_target == 1.5 && group.steps_to_target == 15));
}

TEST_CASE("the bootstrap interval is the binomial's") {
  // Of 100 tosses of a fair coin, the 2.5% and 97.5% quantiles are 40 and 60 heads.
  std::vector<double> tosses(100);
  std::fill_n(tosses.begin(), 50, 1);
  const report::Estimate heads = report::Bootstrap(100)(tosses);
  CHECK(heads.mean == 0.5);
  CHECK(std::abs(heads.low - 0.4) < 0.011);
  CHECK(std::abs(heads.high - 0.6) < 0.011);
  // Three draws are all the least with probability 1/27, which is over 2.5%.
  const report::Estimate few = report::Bootstrap(3)(std::vector<double>{1, 2, 6});
  CHECK(std::vector{few.low, few.mean, few.high} == std::vector<double>{1, 3, 6});
}

TEST_CASE("a mean curve joins seeds of different lengths and logging steps") {
  const report::Series a{{{10, 1, 0}, {30, 3, 4}}}, b{{{20, 1, 10}, {40, 2, 20}}};
  const auto means = [](const report::Curve& curve) {
    std::vector<double> values;
    for (size_t i = 0; i < curve.x.size(); ++i) values.insert(values.end(), {curve.x[i], curve.y[i].mean});
    return values;
  };
  CHECK(means(mean_curve({&a, &b}, &report::Point::step, true)) ==
        std::vector<double>{20, 6, 30, 9.5, 40, 12});
  CHECK(means(mean_curve({&a, &b}, &report::Point::step, false)) == std::vector<double>{20, 6, 30, 9.5});
  CHECK(means(mean_curve({&a, &b}, &report::Point::seconds, true)) ==
        std::vector<double>{1, 5, 2, 11, 3, 12});

  report::Series noisy;
  for (int i = 0; i < 100'000; ++i) noisy.points.push_back({1.0 * i, 0, 2.0 * (i % 2)});
  const report::Curve smooth = mean_curve({&noisy}, &report::Point::step, true);
  CHECK(smooth.x.size() == 200);
  CHECK(std::ranges::all_of(smooth.y, [](const report::Estimate& y) { return y.mean == 1; }));
}

TEST_CASE_FIXTURE(
    Runs, "seeds form groups, named by their folders or else by their options, and tasks stay apart") {
  add("sweep/gamma=0.9/seed-10", 10, {4}, "env = 'E'\ngamma = 0.9\nconv_picks = 'x'");
  add("sweep/gamma=0.9/seed-2", 2, {2}, "env = 'E'\ngamma = 0.9\nconv_picks = 'y'");
  add("sweep/gamma=0.5/seed-2", 2, {1}, "env = 'E'\ngamma = 0.5");
  add("x", 0, {9}, "env = 'F'\ngamma = 0.9");
  add("y", 1, {7}, "env = 'F'\ngamma = 0.9");
  add("z", 0, {5}, "env = 'F'\ngamma = 0.5");
  write_file(scratch / "sweep/config.toml", "gamma = [0.5, 0.9]");
  fs::create_directory_symlink(scratch.path(), scratch / "sweep/loop");
  CHECK(column("task") == Texts{"E", "E", "E", "F", "F", "F"});
  CHECK(column("group") ==
        Texts{"gamma=0.9", "gamma=0.9", "gamma=0.5", "sac gamma=0.9", "sac gamma=0.9", "sac gamma=0.5"});
  CHECK(column("group_mean") == Texts{"3", "3", "1", "8", "8", "5"});
  CHECK(all().problems().empty());
  CHECK(count_of(all().html(), "<section>") == 2);
  CHECK(Report({scratch.path(), scratch / "x/", scratch / "sweep/../y"}).html() == all().html());
}

TEST_CASE_FIXTURE(Runs, "a repeated seed is compared, and not counted twice") {
  for (const std::string build : {"after", "before"}) {
    for (const int seed : {0, 1}) add(fmt::format("{}/seed-{}", build, seed), seed, {1.0 * seed});
  }
  CHECK(column("group") == Texts{"after", "after", "before", "before"});
}

TEST_CASE_FIXTURE(Runs, "unequal conditions are named, and the training time is split into its parts") {
  add("new", 0, {2, 2}, "env = 'E'\nsteps = 20\nn_envs = 4\ngamma = 0.9");
  add("old", 1, {1}, "env = 'E'\nsteps = 10\ngamma = 0.9");
  patch("new", {{"ranks", 2},
                {"threads", 4},
                {"device", "cuda:0"},
                {"train_parts", {{"input", 0.5}, {"update", 1.5}}}});
  for (const std::string& text : {all().table(), all().html()}) {
    check_mentions(text, "the runs differ in steps, threads, ranks, device");
    CHECK((count_of(text, "n_envs") == 1 && count_of(text, "gamma") == 0));
  }
  CHECK(column("train_seconds") == Texts{"2", "1"});
  CHECK(column("input_seconds") == Texts{"0.5", "0"});
  CHECK(column("update_seconds") == Texts{"1.5", "1"});
  CHECK(all().problems().empty());
}

TEST_CASE_FIXTURE(Runs, "failed and unfinished seeds are counted, and stay out of the final score") {
  for (const int seed : {0, 1, 2, 3}) add(fmt::format("s/seed-{}", seed), seed, {0, std::pow(10, seed)});
  patch("s/seed-2", {{"finished", false}});
  experiment::detail::write_error(scratch / "s/seed-3", "step 21: loss is NaN");
  write_file(scratch / "s/seed-4/error.txt", "not enough memory\n");  // as format 1 wrote it
  write_file(scratch / "s/seed-0/error.txt", "the user's own notes");
  CHECK(column("status") == Texts{"finished", "finished", "unfinished", "failed", "failed"});
  CHECK(column("group_mean") == Texts(5, "5.5"));
  for (const std::string& text : {all().table(), all().html()})
    check_mentions(text, "2 of 5 (2 failed, 1 unfinished)");
  CHECK(all().problems().at(2) == (scratch / "s/seed-4").string() + ": failed: not enough memory");
  CHECK(count_of(all().html(), "<path class=\"partial\"") == 4);
}

TEST_CASE("a damaged run is named, and the others are still drawn") {
  const std::string header = "step,updates,train_seconds,loss,eval_return_mean\n";
  const std::vector<std::array<std::string, 3>> cases{
      {"metrics.csv", "(removed)", "metrics.csv is missing"},
      {"metrics.csv", "", "metrics.csv is empty"},
      {"metrics.csv", "step,upd", "no header"},
      {"metrics.csv", header, "no rows"},
      {"metrics.csv", header + "10,1,1,-1,1\n20,2,2,-", "line 3: cut short"},
      {"metrics.csv", header + "10,1,1,-1,1\n" + std::string(9, '\0'), "ends at step 10 of 20"},
      {"metrics.csv", header + "10,1,1,-1,nan\n20,2,2,-3,inf\n", "NaN or infinite, first at step 10"},
      {"metrics.csv", header + "10,1,1,-1,high\n20,2,2,-3,3\n", "line 2: eval_return_mean is "},
      {"metrics.csv", header + "10,1,1,-1,5,1,5\n20,2,2,-3,3\n", "line 2: more cells than the header"},
      {"metrics.csv", header + "10,1,,-1,1\n20,2,2,-3,3\n", "line 2: train_seconds is empty"},
      {"metrics.csv", "step;train_seconds;eval_return_mean\n1.000;1;1,5\n20;2;3\n", "not a plain number"},
      {"config.toml", "env = 'E", "config.toml, line 1"},
      {"summary.json", "{\"finished\": tr", "summary.json is damaged"},
      {"summary.json", "{\"format_version\": 3}", "use a newer tachy"},
  };
  for (const auto& [file, contents, problem] : cases) {
    const Runs runs;
    for (const int seed : {0, 1, 2})
      runs.add(fmt::format("seed-{}", seed), seed, {1, 3}, "env = 'E'\nsteps = 20");
    write_file(runs.scratch / "seed-1" / file, contents);
    if (contents == "(removed)") fs::remove(runs.scratch / "seed-1" / file);
    const Report result = runs.all();
    REQUIRE(result.problems().size() == 1);
    check_mentions(result.problems()[0], "seed-1: ");
    check_mentions(result.problems()[0], problem);
    check_mentions(result.html(), problem);
    CHECK(count_of(result.html(), "<path class=\"band\"") == 2);
    CHECK(count_of(result.html(), "nan") == 0);
    CHECK(runs.column("group_mean") == Texts(3, "3"));
  }
}

TEST_CASE_FIXTURE(Runs, "a final NaN is no score, and a number cut short reaches no target") {
  add("a", 0, {1, NAN});
  CHECK(column("final") == Texts{""});
  CHECK(column("final", {"loss"}) == Texts{""});
  add("a", 0, {-200});
  std::ofstream(scratch / "a/metrics.csv", std::ios::app) << "20,2,2,190,-1";
  CHECK(column("steps_to_target", {.target = -100}) == Texts{""});
}

TEST_CASE_FIXTURE(Runs, "metrics read the same after a spreadsheet") {
  add("a", 0, {0.5, 1.5});
  const std::string expected = all().html();
  for (const char* text : {
           "\xEF\xBB\xBFstep,updates,train_seconds,loss,eval_return_mean\r\n10,1,1,-0.5,0.5\r\n20,2,2,-1.5,1."
           "5",
           "\"step\",\"updates\",\"train_seconds\",\"loss\",\"eval_return_mean\"\n\"10\",1,1,,\"0.5\"\n20,2,"
           "2,,15E-1\n,,,,\n",
           "step;updates;train_seconds;loss;eval_return_mean\n10;1;1;-0,5;0,5\n20,2,2,-1.5,1.5\n",
           "step,train_seconds,loss,eval_return_mean,notes\r10,1,,0.5,slow\r20,2,,1.5,\r",
           "STEP,UPDATES,TRAIN_SECONDS,LOSS,EVAL_RETURN_MEAN\n10,1,1,-0.5,0.5\n20,2,2,-1.5,1.5\n",
           " Step ; Train Seconds ; Loss ; Eval Return Mean ;;\n 10 ; 1 ; -0,5 ; 0,5 ;;\n 20 ; 2 ; -1,5 ; "
           "1,5 ;;\n",
           "step,Updates,Train_seconds,loss,Eval_Return_Mean\n10,1,1,-0.5,0.5\n20,2,2,-1.5,1.5\n",
           "step,train_seconds,eval_return_mean\n10,1,\"0,5\"\n20,2,\"1,5\"\n",
           "A title\n\neval_return_mean\tstep\ttrain_seconds\n1.5\t20\t2\n0.5\t10\t1\n",
       }) {
    write_file(scratch / "a/metrics.csv", text);
    CHECK(all().html() == expected);
  }
}

TEST_CASE_FIXTURE(Runs, "a metric is selected in any letter case, and an exact match comes first") {
  add("a", 0, {0.5, 1.5});
  const std::string expected = all({"loss"}).html();
  CHECK(column("target", {"LOSS"}) == Texts{"-1.4"});  // lower is still better
  for (const std::string header : {"STEP,TRAIN_SECONDS,LOSS", "step,train_seconds,Loss"}) {
    write_file(scratch / "a/metrics.csv", header + "\n10,1,-0.5\n20,2,-1.5\n");
    CHECK(all({"loss"}).html() == expected);
  }
  write_file(scratch / "a/metrics.csv", "step,train_seconds,Q,q\n20,2,7,8\n");
  CHECK(column("final", {"Q"}) == Texts{"7"});
  CHECK(column("final", {"q"}) == Texts{"8"});
}

TEST_CASE_FIXTURE(Runs, "a vision run of format 1 that fell back on the val split is reported under val") {
  const Scratch data;
  add("a", 0, {1}, fmt::format("format_version = 1\ndata = '{}'\neval_split = 'test'", data.path().string()));
  patch("a", {{"format_version", 1}});
  fs::create_directory(data / "Valid");
  CHECK(column("task") == Texts{data.path().string() + ", evaluated on val"});
  fs::create_directory(data / "test");
  CHECK(column("task") == Texts{data.path().string() + ", evaluated on test"});
}

TEST_CASE_FIXTURE(Runs, "a run that is evaluated only at its end has the curve of its training") {
  add("a", 0, {0, 7});
  write_file(scratch / "a/metrics.csv",
             "step,updates,train_seconds,episode_return,eval_return_mean\n10,1,1,2,\n20,2,2,5,7\n");
  CHECK(column("final") == Texts{"7"});
  CHECK(column("target_metric") == Texts{"episode_return"});
}

TEST_CASE_FIXTURE(Runs, "names stay text") {
  add("<script>", 0, {4}, "env = '<script>'\n'<script>' = '</td><script>'");
  add("=1+1", 0, {3}, "env = '<script>'");
  add("\"a\",'b'", 0, {2}, "env = '<script>'");
  add("\x1b[2J\n\xff\xc2\x9b\xc3\xa9", 0, {1}, "env = '<script>'");
  experiment::detail::write_error(scratch / "z", "<script>\x1b\xe2\x80\xae");
  const std::string escaped = "\\x1b[2J\\n\\xff\\x9b\xc3\xa9";
  CHECK(column("group") == Texts{"<script>", "'=1+1", "\"a\",'b'", escaped, "z"});
  const Report result = all();
  CHECK(count_of(result.html(), "<script") == 0);
  check_mentions(result.html(), "<i></i>&lt;script&gt;</th>");
  check_mentions(result.html(), "&quot;a&quot;,&#39;b&#39;");
  for (const std::string& text : {result.html(), result.table(), result.csv(), result.problems().at(0)})
    CHECK(text.find_first_of("\x1b\xff\x9b\xae") == std::string::npos);
}

TEST_CASE_FIXTURE(Runs, "a report replaces no file of a run") {
  add("a", 0, {1});
  fs::rename(scratch / "a/summary.json", scratch / "moved");
  fs::create_symlink(scratch / "moved", scratch / "a/summary.json");
  fs::create_symlink(scratch / "a/config.toml", scratch / "link");
  const Report result = all();
  for (const char* name : {"a/metrics.csv", "a/error.txt", "a/events.out.tfevents.1", "link", "moved"})
    CHECK_ERROR(result.save(scratch / "page.html", scratch / name), "a run's own file");
  CHECK_ERROR(result.save(scratch / "a"), "is a folder");
  CHECK_ERROR(result.save(scratch / "page.html", scratch / "a/../page.html"), "its own file");
  CHECK(!fs::exists(scratch / "page.html"));
  result.save(scratch / "a/page.html", scratch / "new/runs.csv");
  CHECK(contents_of(scratch / "a/page.html") == all().html());
  CHECK(contents_of(scratch / "new/runs.csv") == all().csv());
}

}  // namespace
}  // namespace tachy::testing
