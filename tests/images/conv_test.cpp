#include <bit>
#include <cmath>

#include <tachy/core/conv_tuning.h>
#include <tachy/core/cpu.h>
#include <tachy/core/image_ops.h>
#include <tachy/core/precision.h>
#include <tachy/core/random_stream.h>

#include "support/tensors.h"

namespace tachy::testing {
namespace {

using Tensors = std::vector<Tensor>;

struct Problem {
  /// The result, and the gradients of x and w.
  Tensors solve(ConvAlgorithm algorithm, DType dtype = DType::float32) const {
    ConvOptions named = options;
    named.algorithms = algorithm;
    const Tensors inputs{x.to(dtype), w.to(dtype)};
    const Tensor y = conv2d(inputs[0], inputs[1], named);
    const Tensors gradients = vjp({y}, {incoming}, inputs);
    return {y, gradients[0], gradients[1]};
  }

  /// The result and the gradients from a naive loop, in float64.
  Tensors naive() const {
    const std::vector<double> xs = x.to_vector<double>(), ws = w.to_vector<double>(),
                              gs = incoming.to_vector<double>();
    std::vector<double> y(gs.size()), dx(xs.size()), dw(ws.size());
    const int64_t height = x.size(2), width = x.size(3), channels = x.size(1), run = w.size(1),
                  kh = w.size(2), kw = w.size(3);
    const int64_t outputs = w.size(0), rows = incoming.size(2), columns = incoming.size(3);
    for (int64_t at = 0; at < std::ssize(y); ++at) {
      const int64_t output = at / (rows * columns) % outputs;
      const int64_t first =
          at / (rows * columns * outputs) * channels + output / (outputs / options.groups) * run;
      for (int64_t tap = 0; tap < kh * kw; ++tap) {
        const int64_t row = at / columns % rows * options.stride.height + tap / kw * options.dilation.height -
                            options.padding.height;
        const int64_t column =
            at % columns * options.stride.width + tap % kw * options.dilation.width - options.padding.width;
        for (int64_t c = 0; c < run && row >= 0 && row < height && column >= 0 && column < width; ++c) {
          const int64_t in = ((first + c) * height + row) * width + column;
          const int64_t weight = (output * run + c) * kh * kw + tap;
          y[at] += xs[in] * ws[weight];
          dx[in] += gs[at] * ws[weight];
          dw[weight] += gs[at] * xs[in];
        }
      }
    }
    return {Tensor::from(y, incoming.shape()), Tensor::from(dx, x.shape()), Tensor::from(dw, w.shape())};
  }

  Tensor x, w, incoming;
  ConvOptions options;
};

Problem make_problem(const Shape& x, const Shape& w, const ConvOptions& options, const Rng& rng) {
  const auto side = [](int64_t size, int64_t kernel, int64_t stride, int64_t padding, int64_t dilation) {
    return (size + 2 * padding - dilation * (kernel - 1) - 1) / stride + 1;
  };
  return {
      rng.normal(x), rng.normal(w),
      rng.normal({x[0], w[0],
                  side(x[2], w[2], options.stride.height, options.padding.height, options.dilation.height),
                  side(x[3], w[3], options.stride.width, options.padding.width, options.dilation.width)}),
      options};
}

/// The largest error over the largest value.
double relative_error(const Tensor& actual, const Tensor& expected) {
  return (max(abs(actual - expected)) / maximum(max(abs(expected)), 1e-30)).item<double>();
}

/// Also checks that neither the number of threads nor the images' layout changes a bit.
void check_algorithms(const Problem& problem, const std::vector<ConvAlgorithm>& algorithms) {
  INFO(to_string(problem.x.shape()), " by ", to_string(problem.w.shape()), " to ",
       to_string(problem.incoming.shape()));
  const Tensors expected = problem.naive();
  Problem channels_last = problem;
  for (Tensor* image : {&channels_last.x, &channels_last.incoming})
    *image = detach(permute(clone(permute(*image, {0, 2, 3, 1})), {0, 3, 1, 2}));
  const auto check = [&](const Tensors& actual, double tolerance) {
    for (size_t pass = 0; pass < 3; ++pass)
      CHECK_MESSAGE(relative_error(actual[pass], expected[pass]) < tolerance, "pass ", pass);
  };
  check(problem.solve(ConvAlgorithm::automatic, DType::float64), 1e-13);
  for (const ConvAlgorithm algorithm : algorithms) {
    CAPTURE(std::string(to_string(algorithm)));
    on_each_instruction_set([&] {
      for (const Precision precision : {Precision::bf16, Precision::fp32}) {
        const bool rounds = precision == Precision::bf16;
        if (rounds && algorithm == ConvAlgorithm::gemm) continue;
        CAPTURE(rounds);
        set_precision(precision);
        set_num_threads(1);
        const Tensors alone = problem.solve(algorithm);
        check(alone, algorithm == ConvAlgorithm::winograd ? (rounds ? 6e-2 : 1e-5) : (rounds ? 1e-2 : 3e-6));
        set_num_threads(3);
        CHECK(identical(channels_last.solve(algorithm), alone));
      }
    });
  }
  set_num_threads(0);
}

TEST_CASE("gemm and direct agree with a naive loop for any kernel, stride, padding, dilation and groups") {
  RandomStream random(0);
  const auto up_to = [&](int64_t most) { return 1 + random.integer(most); };
  for (int trial = 0; trial < 80; ++trial) {
    const ConvOptions o{{up_to(3), up_to(3)},
                        {up_to(4) - 1, up_to(4) - 1},
                        {up_to(2), up_to(2)},
                        trial % 3 == 0 ? up_to(4) : 1};
    const Shape w{o.groups * up_to(trial % 5 == 0 ? 40 : 9), up_to(9), up_to(4), up_to(4)};
    const Shape x{up_to(4), o.groups * w[1], o.dilation.height * (w[2] - 1) + up_to(14),
                  o.dilation.width * (w[3] - 1) + up_to(14)};
    check_algorithms(make_problem(x, w, o, Rng(trial)), {ConvAlgorithm::gemm, ConvAlgorithm::direct});
  }
}

TEST_CASE("Winograd agrees with a naive loop at any size and padding, and both strides") {
  RandomStream random(1);
  const auto up_to = [&](int64_t most) { return 1 + random.integer(most); };
  for (int trial = 0; trial < 60; ++trial) {
    const int64_t stride = 1 + trial % 3 / 2;
    const Size2 padding{up_to(4) - 1, up_to(2)};
    const Shape w{up_to(trial % 4 == 0 ? 90 : 20), up_to(trial % 4 == 1 ? 90 : 20), 3, 3};
    const Shape x{up_to(3), w[1], up_to(11 * stride) + (padding.height == 0 ? 2 : 0), up_to(11 * stride)};
    check_algorithms(make_problem(x, w, {.stride = stride, .padding = padding}, Rng(trial)),
                     {ConvAlgorithm::winograd});
  }
}

TEST_CASE("with Winograd a NaN, an infinity or a huge value reaches only the results that depend on it") {
  for (const Precision precision : {Precision::bf16, Precision::fp32}) {
    set_precision(precision);
    for (const int64_t stride : {1, 2}) {
      for (const double odd : {double{NAN}, double{INFINITY}, 1e8}) {
        for (int64_t place = 0; place < 10 * 10; ++place) {
          INFO(to_string(precision), ", stride ", stride, ", ", odd, " at ", place);
          const Problem problem = make_problem({2, 4, 10, 10}, {4, 4, 3, 3},
                                               {.stride = stride, .padding = place % 3 == 0}, Rng(0));
          const Tensor pixels = flatten(problem.x[1][place % 4]);
          pixels[place].assign(odd);
          const Tensor gradients = flatten(problem.incoming[0][place % 4]);
          if (!std::isfinite(odd)) gradients[place % gradients.numel()].assign(odd);
          const Tensors actual = problem.solve(ConvAlgorithm::winograd);
          const Tensors expected = problem.solve(ConvAlgorithm::direct);
          for (size_t pass = 0; pass < (std::isfinite(odd) ? 1 : 3); ++pass) {
            const Tensor &a = actual[pass], &b = expected[pass];
            const double tolerance = precision == Precision::bf16 ? 1 : 1e-4;
            REQUIRE(all(a == b || (a != a && b != b) || abs(a - b) < tolerance).item<bool>());
          }
        }
      }
    }
  }
}

TEST_CASE("all algorithms agree with a naive loop over many blocks") {
  check_algorithms(make_problem({7, 5, 23, 18}, {6, 5, 3, 3}, {.padding = 1}, Rng(0)),
                   {ConvAlgorithm::gemm, ConvAlgorithm::direct, ConvAlgorithm::winograd});
}

TEST_CASE("all algorithms agree with a naive loop on long rows, and with many channels") {
  const std::vector all{ConvAlgorithm::gemm, ConvAlgorithm::direct, ConvAlgorithm::winograd};
  check_algorithms(make_problem({1, 3, 6, 211}, {4, 3, 3, 3}, {.padding = 1}, Rng(0)), all);
  check_algorithms(make_problem({1, 260, 2, 3}, {70, 260, 3, 3}, {.padding = 1}, Rng(1)), all);
  check_algorithms(make_problem({1, 2, 5, 150}, {4, 2, 3, 3}, {.stride = 2}, Rng(3)), all);
  check_algorithms(make_problem({35, 70, 10, 3}, {100, 70, 3, 3}, {.stride = 2, .padding = 1}, Rng(4)),
                   {ConvAlgorithm::winograd});
  check_algorithms(
      make_problem({3, 4, 41, 29}, {6, 2, 3, 1}, {.stride = 2, .padding = 1, .groups = 2}, Rng(2)),
      {ConvAlgorithm::direct});
}

TEST_CASE("layers with more weights than pixels agree with a naive loop") {
  for (const int64_t stride : {1, 2}) {
    check_algorithms(make_problem({1, 134, 3, 6}, {131, 134, 3, 3}, {.stride = stride, .padding = 1}, Rng(0)),
                     {ConvAlgorithm::direct, ConvAlgorithm::winograd});
  }
}

TEST_CASE("direct reads the images of a 1x1 convolution in place or transposed") {
  for (const int64_t width : {15, 16})
    check_algorithms(make_problem({2, 18, 16, width}, {17, 18, 1, 1}, {}, Rng(0)), {ConvAlgorithm::direct});
}

TEST_CASE("direct cuts a very long row into parts") {
  for (const int64_t stride : {1, 3}) {
    check_algorithms(make_problem({2, 16, 2, 600 * stride}, {2, 16, 1, 2},
                                  {.stride = stride, .padding = {0, 2}, .dilation = 3}, Rng(0)),
                     {ConvAlgorithm::direct});
  }
}

TEST_CASE("each algorithm applies a bias, a ReLU and its gradient as it writes, with eager's bits") {
  const Rng rng(0);
  const Tensor x = rng.normal({2, 3, 9, 7});
  const Tensors parameters{rng.normal({21, 3, 3, 3}), rng.normal({21, 1, 1}), rng.normal({21, 5, 3, 3}),
                           rng.normal({5, 1, 1}), rng.normal({2, 5, 3, 3})};
  for (const ConvAlgorithm algorithm :
       {ConvAlgorithm::gemm, ConvAlgorithm::direct, ConvAlgorithm::winograd}) {
    const auto gradients = [&](const Tensor& in) {
      const ConvOptions strided{.stride = 2, .padding = 1, .algorithms = algorithm};
      const Tensor down = relu(conv2d(in, parameters[0], {.algorithms = algorithm}) + parameters[1]);
      const Tensor up = relu(conv_transpose2d(down, parameters[2], strided) + parameters[3]);
      return grad(sum(square(conv2d(up, parameters[4], strided))),
                  {parameters[0], parameters[2], parameters[4]});
    };
    on_each_instruction_set([&] {
      const auto compiled = compile(gradients);
      CHECK(identical(compiled(x), gradients(x)));
      for (const char* fused : {"conv2d+bias+relu(", "conv2d_input_grad+bias+relu(", "conv2d+relu_grad(",
                                "conv2d_input_grad+relu_grad("})
        check_mentions(compiled.listing(), fused);
    });
  }
}

TEST_CASE("a 1-D or flattened convolution takes its followers too, with eager's bits") {
  const Rng rng(0);
  const Tensor x = rng.normal({2, 3, 19});
  const Tensors parameters{rng.normal({5, 3, 3}), rng.normal({5, 1}), rng.normal({4, 5, 2}),
                           rng.normal({64})};
  const auto gradients = [&](const Tensor& in) {
    const Tensor hidden = relu(conv1d(in, parameters[0]) + parameters[1]);
    return grad(sum(square(reshape(conv1d(hidden, parameters[2]), {2, 64}) + parameters[3])), parameters);
  };
  const auto compiled = compile(gradients);
  CHECK(identical(compiled(x), gradients(x)));
  for (const char* fused : {"conv2d+bias+relu(", "conv2d+add(", "conv2d_input_grad+relu_grad("})
    check_mentions(compiled.listing(), fused);
}

TEST_CASE("weights that a program only reads are packed once, and again after they change") {
  const Rng rng(0);
  for (const int64_t channels : {6, 130}) {
    const Tensor x = rng.normal({1, channels, 4, 5});
    const Tensor w = rng.normal({channels, channels, 3, 3});
    for (const ConvAlgorithm algorithm : {ConvAlgorithm::direct, ConvAlgorithm::winograd}) {
      const ConvOptions options{.padding = 1, .algorithms = algorithm};
      const auto net = [&](const Tensor& in) {
        return conv_transpose2d(conv2d(conv2d(in, w, options), w, options), w, options);
      };
      for (const Precision precision : {Precision::bf16, Precision::fp32}) {
        set_precision(precision);
        const auto compiled = compile(net);
        CHECK(identical(compiled(x), net(x)));
        check_mentions(compiled.listing(), "pack_conv2d");
        w.assign(w * 0.5 + 0.1);
        const Tensor infinite = x / (x > -2).to(DType::float32);
        CHECK(identical(compiled(x), net(x)));
        CHECK(identical(compiled(infinite), net(infinite)));
      }
    }
  }
}

TEST_CASE("Winograd's error stays within its bound at the widths of Wide ResNet") {
  for (const auto& [batch, channels] : {std::pair(35, 96), std::pair(1, 640)}) {
    const Problem problem =
        make_problem({batch, channels, 8, 8}, {channels, channels, 3, 3}, {.padding = 1}, Rng(0));
    const Tensors exact = problem.solve(ConvAlgorithm::gemm, DType::float64);
    const Tensors actual = problem.solve(ConvAlgorithm::winograd);
    for (size_t pass = 0; pass < 3; ++pass) CHECK(relative_error(actual[pass], exact[pass]) < 1e-5);
  }
}

TEST_CASE(
    "in bf16, direct is the exact convolution of the rounded factors, and Winograd's error is about 1%") {
  const Problem problem = make_problem({5, 34, 8, 12}, {18, 34, 3, 3}, {.padding = 1}, Rng(0));
  Problem rounded = problem;
  for (Tensor* factor : {&rounded.x, &rounded.w, &rounded.incoming}) {
    std::vector<float> values = factor->to_vector<float>();
    for (float& value : values)
      value = std::ldexp(std::round(std::ldexp(value, 7 - std::ilogb(value))), std::ilogb(value) - 7);
    *factor = Tensor::from(values, factor->shape());
  }
  const Tensors exact = problem.naive();
  const Tensors expected = rounded.naive();
  set_precision(Precision::bf16);
  on_each_instruction_set([&] {
    const Tensors direct = problem.solve(ConvAlgorithm::direct);
    const Tensors winograd = problem.solve(ConvAlgorithm::winograd);
    for (size_t pass = 0; pass < 3; ++pass) {
      CHECK(direct[pass].dtype() == DType::float32);
      CHECK(relative_error(direct[pass], expected[pass]) < 1e-5);
      const auto error = (norm(winograd[pass] - exact[pass]) / norm(exact[pass])).item<double>();
      CHECK((error > 0.005 && error < 0.015));
    }
    const Tensor nan = Tensor::from(std::vector{std::bit_cast<float>(0x7FFFFFFF), 1.0F}, {1, 2, 1, 1});
    CHECK(std::isnan(conv2d(nan, ones({1, 2, 1, 1})).item<float>()));
  });
  set_precision(Precision::fp32);
}

TEST_CASE("tune selects an algorithm once for each pass and shape, and follows stored selections") {
  set_conv_picks("");
  const Problem problem = make_problem({2, 4, 9, 9}, {5, 4, 3, 3}, {.padding = 1}, Rng(0));
  const Tensors tuned = problem.solve(ConvAlgorithm::tune);
  for (size_t pass = 0; pass < 3; ++pass) CHECK(relative_error(tuned[pass], problem.naive()[pass]) < 1e-5);
  const std::string selected = conv_picks();
  CHECK(std::ranges::count(selected, '=') == 3);
  make_problem({3, 4, 9, 9}, {5, 4, 3, 3}, {.padding = 1}, Rng(0)).solve(ConvAlgorithm::tune);
  CHECK(conv_picks() == selected);
  set_precision(Precision::bf16);
  problem.solve(ConvAlgorithm::tune);
  set_precision(Precision::fp32);
  check_mentions(conv_picks(), "forward:4x9x9>5,k3x3,p1x1,bf16=");

  set_conv_picks(
      "forward:4x9x9>5,k3x3,p1x1=winograd input_grad:4x9x9>5,k3x3,p1x1=gemm "
      "weight_grad:4x9x9>5,k3x3,p1x1=direct");
  CHECK(identical(problem.solve(ConvAlgorithm::tune),
                  Tensors{problem.solve(ConvAlgorithm::winograd)[0], problem.solve(ConvAlgorithm::gemm)[1],
                          problem.solve(ConvAlgorithm::direct)[2]}));
  set_conv_picks("forward:4x9x9>5,k3x3,s3x3=winograd");
  CHECK_ERROR(conv2d(problem.x, problem.w, {.stride = 3, .algorithms = ConvAlgorithm::tune}), "does not fit");
  CHECK_ERROR(set_conv_picks("winograd"), "PASS:SHAPE=NAME");
  set_conv_picks("");
}

TEST_CASE("the trace gives each layer its own three passes") {
  const auto step = compile(
      [&](Tensor x, Tensor w) {
        const Tensor hidden = conv2d(x, w, {.padding = 1, .algorithms = ConvAlgorithm::gemm});
        return grad(sum(square(conv2d(hidden, w, {.padding = 1, .algorithms = ConvAlgorithm::direct}))), w);
      },
      {.profile = true});
  step(ones({1, 2, 4, 4}), ones({2, 2, 3, 3}));
  std::string words = conv_trace(step.profile());
  check_mentions(words, "2x4x4>2,k3x3,p1x1");
  std::erase_if(words, [](char letter) {
    return std::string_view("0123456789. ").find(letter) != std::string_view::npos;
  });
  check_mentions(words, "|gemm|-|gemm\nxx>,kx,px|direct|direct|direct\n");
}

TEST_CASE("Winograd's error does not grow with a full batch") {
  const Problem problem = make_problem({128, 16, 32, 32}, {16, 16, 3, 3}, {.padding = 1}, Rng(0));
  const Tensors exact = problem.solve(ConvAlgorithm::gemm, DType::float64);
  const Tensors actual = problem.solve(ConvAlgorithm::winograd);
  for (size_t pass = 0; pass < 3; ++pass) CHECK(relative_error(actual[pass], exact[pass]) < 1e-5);
}

TEST_CASE("each pass can be given its own algorithm, and auto selects by shape") {
  const auto listing = [](const Shape& x, const Shape& w, const ConvOptions& options) {
    const auto step = compile([&](Tensor a, Tensor b) {
      return grad(sum(square(conv2d(a, b, options))), {a, b});
    });
    step(ones(x), ones(w));
    std::string names;
    for (const OpProfile& op : step.profile()) {
      if (op.flops > 0) names += ' ' + op.algorithm;
    }
    return names;
  };
  CHECK(listing({8, 16, 8, 8}, {16, 16, 3, 3}, {.padding = 1}) == " winograd winograd winograd");
  CHECK(listing({8, 16, 8, 8}, {16, 16, 3, 3}, {.stride = 2}) == " direct direct direct");
  CHECK(listing({64, 32, 8, 8}, {32, 32, 3, 3}, {.stride = 2, .padding = 1}) ==
        " winograd winograd winograd");
  CHECK(listing({8, 16, 8, 8}, {16, 16, 3, 3}, {.dilation = 2}) == " direct direct direct");
  CHECK(listing({1, 3, 8, 8}, {16, 3, 3, 3}, {}) == " direct gemm direct");
  CHECK(listing({1, 2, 8, 8}, {2, 2, 3, 3}, {.padding = 12, .dilation = 12}) == " gemm gemm gemm");
  CHECK(listing({1, 2, 4, 4}, {2, 2, 3, 3},
                {.algorithms = {ConvAlgorithm::direct, ConvAlgorithm::winograd, ConvAlgorithm::gemm}}) ==
        " direct winograd gemm");
}

TEST_CASE("a layer can keep its images in NCHW, which changes no bit") {
  const Tensor w = Rng(0).normal({2, 2, 1, 1});
  const Tensor x = Rng(1).normal({1, 2, 3, 3});
  std::vector<Tensor> results;
  for (const char* name : {"auto", "nhwc", "nchw"}) {
    const auto chain =
        compile([&] { return conv2d(conv2d(conv2d(x, w, {.layout = parse_image_layout(name)}), w), w); });
    results.push_back(chain());
    const auto writes_channels_last = [&](size_t op) {
      return chain.profile()[op].description.find("@(18, 1, 6, 2) =") != std::string::npos;
    };
    CHECK(writes_channels_last(0) == (std::string(name) != "nchw"));
    CHECK(writes_channels_last(1));
    CHECK(identical(results.back(), results.front()));
  }
}

TEST_CASE("an empty batch gives an empty result and no gradient") {
  const Tensor w = ones({2, 3, 3, 3});
  check_close(grad(sum(conv2d(zeros({0, 3, 5, 5}), w)), w), zeros_like(w), 0);
}

TEST_CASE("ops on images refuse what does not fit") {
  const Tensor x = zeros({2, 3, 8, 8});
  const Tensor w = zeros({4, 3, 3, 3});
  CHECK(error_of([&] {
          conv2d(x, zeros({4, 5, 3, 3}));
        }) == "conv2d: channels differ: input [2, 3, 8, 8] and weight [4, 5, 3, 3]");
  CHECK_ERROR(conv2d(x[0], w), "four axes");
  CHECK_ERROR(conv2d(x, zeros({4, 1, 3, 3}), {.groups = 3}), "do not make 3 groups");
  CHECK_ERROR(conv2d(x, w, {.stride = 0}), "at least 1");
  CHECK_ERROR(conv2d(x, w, {.dilation = 4}), "smaller than the kernel");
  CHECK_ERROR(conv2d(x, w, {.stride = 3, .algorithms = ConvAlgorithm::winograd}), "winograd needs");
  CHECK_ERROR(conv2d(x.to(DType::float64), w, {.algorithms = ConvAlgorithm::direct}), "direct needs float32");
  CHECK_ERROR(parse_conv_algorithm("winnograd"), "did you mean 'winograd'");
  CHECK_ERROR(max_pool2d(x, 9), "does not fit");
  CHECK_ERROR(avg_pool2d(x, 2, {.padding = 2}), "half of the window");
  CHECK_ERROR(global_avg_pool2d(x[0]), "[3, 8, 8]");
}

}  // namespace
}  // namespace tachy::testing
