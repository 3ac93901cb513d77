#include <tachy/experiment/options.h>

#include "support/errors.h"

namespace tachy::testing {
namespace {

using experiment::parse_config;
using experiment::Settings;

// clang-format off
#define TEST_OPTIONS(X) \
  X(int64_t, batch_size, 8, at_least(1), "") \
  X(double, tau, 0.5, above(0, 1), "") \
  X(std::optional<double>, weight, std::nullopt, at_least(0), "") \
  X(std::vector<int64_t>, widths, {}, at_least(1), "") \
  X(std::string, name, "", any(), "") \
  X(bool, loud, false, any(), "") \
  X(nn::Init, init, nn::Init::he, any(), "")
// clang-format on

struct Options {
  TACHY_OPTIONS(TEST_OPTIONS)
};

struct OptionsFixture {
  OptionsFixture() { options.declare(set); }

  Options options;
  experiment::OptionSet set;
};

TEST_CASE_FIXTURE(OptionsFixture, "values are read as people type them") {
  for (const char* text : {"1000000", "1_000_000", "1e6", " +1000000.0 "}) {
    options.batch_size = 1;
    set.set({{"batch_size", text}});
    CHECK(options.batch_size == 1'000'000);
  }
  for (const char* text : {"64,32", "64, 32", "[64, 32]"}) {
    options.widths.clear();
    set.set({{"widths", text}});
    CHECK(options.widths == std::vector<int64_t>{64, 32});
  }
  set.set({{"weight", ".5"}});
  CHECK(options.weight == 0.5);
  set.set({{"weight", "auto"}});
  CHECK(!options.weight);
}

TEST_CASE_FIXTURE(OptionsFixture, "typed values are taken as they are, and one of another type is refused") {
  set.set({{"batch_size", 1e6}, {"tau", 1}, {"weight", 0.1 + 0.2}, {"widths", {64, 32}}, {"loud", true}});
  CHECK(options.batch_size == 1'000'000);
  CHECK(options.tau == 1);
  CHECK(options.weight == 0.1 + 0.2);
  CHECK(options.widths == std::vector<int64_t>{64, 32});
  CHECK(options.loud);
  set.set({{"batch_size", INT64_MAX}, {"widths", 5}});
  CHECK(options.batch_size == INT64_MAX);
  CHECK(options.widths == std::vector<int64_t>{5});
  CHECK_ERROR(set.set({{"batch_size", true}}), "batch_size must be a whole number, not true");
  CHECK_ERROR(set.set({{"loud", 1}}), "loud must be true or false, not 1");
  CHECK_ERROR(set.set({{"name", 1}}), "name must be a string, not 1");
  CHECK_ERROR(set.set(parse_config("tau = [0.5]", "")), "tau must be a finite number, not [0.5]");
  CHECK_ERROR(set.set(parse_config("widths = [64.5]", "")), "widths must be whole numbers");
  experiment::OptionValue typed_as_flag = "0";
  typed_as_flag.flag = "--batch-size";
  CHECK_ERROR(set.set({{"batch_size", typed_as_flag}}), "--batch-size must be at least 1");
}

TEST_CASE_FIXTURE(OptionsFixture, "a bad value names the option and the rule, and changes nothing") {
  const Settings before = set.settings();
  CHECK_ERROR(set.set({{"batch_size", "0"}}), "batch_size must be at least 1, not 0");
  CHECK_ERROR(set.set({{"batch_size", "2.5"}}), "whole number");
  CHECK_ERROR(set.set({{"batch_size", "1,000"}}), "whole number");
  CHECK_ERROR(set.set({{"batch_size", "99999999999999999999"}}), "too large");
  CHECK_ERROR(set.set({{"tau", "0"}}), "tau must be above 0 and at most 1, not 0");
  CHECK_ERROR(set.set({{"tau", "nan"}}), "finite");
  CHECK_ERROR(set.set({{"widths", "64,,64"}}), "such as 64,64");
  CHECK_ERROR(set.set({{"widths", "64,-1"}}), "at least 1");
  CHECK_ERROR(set.set({{"weight", "automatic"}}), "a number or 'auto'");
  CHECK_ERROR(set.set({{"loud", "yes"}}), "true or false");
  CHECK_ERROR(set.set({{"init", "glorrot"}}), "did you mean 'glorot'");
  CHECK_ERROR(set.set({{"batchsize", "1"}}), "did you mean 'batch_size'");
  CHECK(set.settings() == before);
  CHECK_ERROR(experiment::checked(Options{.tau = 2}), "tau must be");
}

TEST_CASE_FIXTURE(OptionsFixture, "a config file holds every option exactly, and text stays text") {
  options = {int64_t{1} << 60,    0.1 + 0.2, 1e-300, {3, 4}, "a \"b\"\\\nloud = true # é", false,
             nn::Init::orthogonal};
  CHECK(parse_config(set.toml(), "") == set.settings());
  options = {};
  CHECK(parse_config(set.toml(), "") == set.settings());
}

TEST_CASE("config files work as editors save them") {
  const Settings expected{{"batch_size", "1000"}, {"widths", "1,2"}};
  CHECK(parse_config("\xEF\xBB\xBF# mine\r\nbatch-size = 1_000\r\n\r\nwidths = [ 1, 2, ]", "") == expected);
  CHECK_ERROR(parse_config("tau = 1\nname = plain", "my.toml"), "my.toml, line 2");
  CHECK_ERROR(parse_config("[sac]\ntau = 1", "my.toml"), "no sections");
  CHECK_ERROR(parse_config("a-b = 1\na_b = 2", "my.toml"), "given twice");
  CHECK_ERROR(parse_config(std::string("\xFF\xFEt\0", 4), "my.toml"), "not UTF-8");
  CHECK_ERROR(parse_config("format_version = 3", "my.toml"), "use a newer tachy");
}

TEST_CASE("a config that nests past the limit is refused, and dots and brackets in values do not count") {
  const auto times = [](const std::string& part) {
    std::string text;
    for (int i = 0; i < 50'000; ++i) text += part;
    return text;
  };
  for (const std::string& text :
       {times("a.") + "a = 1", "[" + times("a.") + "a]", times("\"a,\\\"\".") + "a = 1",
        times("'=' . ") + "a = 1", "a = " + times("["), "a = " + times("{a.a="),
        "b = '''x'''' \n" + times("a.") + "a = 1"})
    CHECK_ERROR(parse_config(text, "my.toml"), "may nest at most 32 deep");
  const std::string plain = "a = [" + times("0.5, ") + "]\nb = '" + times("[.") + "' # " + times("{.") + "\n";
  CHECK(parse_config(plain, "my.toml").at("b") == times("[."));
}

}  // namespace
}  // namespace tachy::testing
