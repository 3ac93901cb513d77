#include <nlohmann/json.hpp>

#include "support/tensors.h"

using namespace tachy;
using namespace tachy::testing;

TEST_CASE("a profile has each kernel's work, time, limits and source ops") {
  const Tensor weight = ones({32, 32});
  const auto function = compile(
      [&](Tensor x) {
        log(x);  // unused, and so the source of no kernel
        return std::pair(relu(matmul(x, weight)), exp(x) * x);
      },
      {.profile = true});
  CHECK_ERROR(function.profile(), "no program");
  function(ones({32, 32}));
  const std::vector<OpProfile> profile = function.profile();
  REQUIRE(profile.size() == 2);
  const bool is_product_first = profile[0].name == "matmul";
  const OpProfile& product = profile[is_product_first ? 0 : 1];
  const OpProfile& formula = profile[is_product_first ? 1 : 0];
  CHECK(product.flops == 2 * 32 * 32 * 32);
  CHECK(product.bytes == 3 * 32 * 32 * 4);
  CHECK(formula.bytes == 2 * 32 * 32 * 4);
  CHECK(product.sources == std::vector<std::string>{"matmul", "relu"});
  CHECK(formula.sources == std::vector<std::string>{"exp", "mul"});
  CHECK(std::min({product.seconds, product.arithmetic_seconds, formula.memory_seconds}) > 0);
  CHECK(formula.arithmetic_seconds == 0);
  check_mentions(to_string(profile), "by tiles; from matmul, relu");
}

TEST_CASE("each part of a concatenation has a source, and a formula of one function has its name") {
  const auto function = compile([](Tensor x) { return concatenate({(x < 1).to(DType::float32), x}, 1); });
  function(ones({8, 8}));
  for (const OpProfile& op : function.profile()) CHECK_MESSAGE(!op.sources.empty(), op.description);
  check_mentions(function.listing(), "less(");
}

TEST_CASE("a profile's table adds up like kernels, slowest first, and its trace lays them end to end") {
  const OpProfile copy{.description = "t1[8] = copy(a0+8[8])",
                       .seconds = 2e-6,
                       .name = "copy",
                       .bytes = 4e3,
                       .memory_seconds = 1e-6,
                       .sources = {"clone"},
                       .location = "a\"b.py:3"};
  OpProfile twin = copy;
  twin.description = "t12[8] = copy(a0+16[8])";
  const OpProfile product{.description = "r3[8, 8] = matmul(t1[8, 1], t12[1, 8])",
                          .flops = 3e5,
                          .seconds = 3e-6,
                          .name = "matmul",
                          .arithmetic_seconds = 2.4e-6,
                          .sources = {"matmul"}};
  const std::vector profile{product, copy, twin};
  CHECK(to_string(profile) ==
        "        us % time kernels  GFLOP/s   GB/s   % of limit       kernel\n"
        "      4.00   57.1       2               2     50 memory      t1[8] = copy(a0+8[8]); from clone at "
        "a\"b.py:3\n"
        "      3.00   42.9       1      100            80 arithmetic  r3[8, 8] = matmul(t1[8, 1], t12[1, "
        "8]); from matmul\n"
        "      7.00  100.0       3       43      1     63 both        all\n");

  const nlohmann::json events = nlohmann::json::parse(chrome_trace(profile)).at("traceEvents");
  REQUIRE(events.size() == 3);
  CHECK(events[2].at("ts").get<double>() == doctest::Approx(5));
  CHECK(events[2].at("dur").get<double>() == doctest::Approx(2));
  CHECK(events[2].at("args").at("location").get<std::string>() == "a\"b.py:3");
}
