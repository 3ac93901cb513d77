// The text of an exported C file, and what cannot be exported.

#include <limits>

#include <tachy/core/custom_op.h>
#include <tachy/nn/image_layers.h>
#include <tachy/nn/layers.h>

#include "support/c_program.h"

namespace tachy::testing {
namespace {

std::string c_text_of(const TensorFunction& function, const std::vector<Tensor>& inputs) {
  const Scratch folder;
  export_c(function, inputs, folder / "net.c");
  return contents_of(folder / "net.c");
}

TEST_CASE("constants keep their bits in C") {
  CProgram program;
  const auto add = [&]<class T>(T) {
    using Limits = std::numeric_limits<T>;
    std::vector<T> values{0,
                          -T(0),
                          1,
                          1e10,
                          Limits::max(),
                          Limits::lowest(),
                          Limits::min(),
                          Limits::denorm_min(),
                          Limits::infinity(),
                          -Limits::infinity(),
                          Limits::quiet_NaN()};
    for (const T value : exp(20 * Rng(0).normal({500}, dtype_of<T>)).template to_vector<T>())
      values.push_back(value);
    const Tensor constant = Tensor::from(values);
    program.add(
        "reals", [&](const Tensor& index) { return take(constant, index); }, {arange(constant.numel())}, 0);
  };
  add(float());
  add(double());
  const Tensor whole = Tensor::from(std::vector<int64_t>{INT64_MIN, INT64_MAX, -1, 256});
  const Tensor halves = Rng(0).normal({4}).to(DType::bfloat16);
  const auto others = [&](const Tensor& index) {
    return std::vector{take(whole, index), take(whole > 0, index), take(whole.to(DType::uint8), index),
                       index + INT64_MIN, index * halves.to(DType::float32)};
  };
  program.add("other types", others, {arange(4)}, 0);
  program.check(c_compilers());
}

TEST_CASE("a C file holds only the constants that are read, each once, and does not grow with the shapes") {
  const Tensor table = Rng(0).normal({1000, 10});
  const Tensor square = Rng(1).normal({10, 10});
  const auto parts = [&](const Tensor& x) {
    return matmul(matmul(x + table[3] * table[900], square), transpose(square)) +
           slice(transpose(table)[1], 0, 0, 1000, 100);
  };
  check_mentions(c_text_of(parts, {ones({10})}), "Constants: 480 bytes");
  CProgram program;
  program.add("parts", parts, {ones({10})}, 1e-5);
  program.add(
      "overlaps", [&](const Tensor& x) { return x * slice(table[5], 0, 1) + slice(table[5], 0, 0, 9); },
      {ones({9})}, 1e-6);
  program.check(c_compilers(1));

  const auto masked = [](const Tensor& x) { return softmax(matmul(x, x) * eye(x.size(0)) + zeros_like(x)); };
  CHECK(c_text_of(masked, {ones({3000, 3000})}).size() < c_text_of(masked, {ones({300, 300})}).size() + 200);
  // A step that repeats adds only calls.
  const auto steps = [&](int count) {
    const auto function = [&](Tensor x) {
      for (int i = 0; i < count; ++i) x = tanh(matmul(x, square));
      return x;
    };
    return c_text_of(function, {ones({10})});
  };
  CHECK(steps(101).size() < steps(1).size() + 100 * 150);
  check_mentions(steps(101), "Scratch: 80 bytes, on the stack");
  check_mentions(c_text_of(masked, {ones({100, 100})}), "static, so only one call may run at a time");
}

TEST_CASE("any stem, names and metadata give C files that compile and link together, also as C++") {
  const Scratch folder;
  const nn::Mlp net({2, 3, 1}, nn::Activation::relu, Rng(0));
  const std::string hostile = "*/ #error /* ?\?/\n\\\r\n\xff\xe2\x80\xae ?\?\?) *\\\n/ \\";
  const std::vector<std::pair<std::string, std::string>> stems{{"my-policy", "my_policy"},
                                                               {"2fast", "tachy_2fast"},
                                                               {"int", "int"},
                                                               {"a.b *", "a_b__"},
                                                               {"é", "c3a9"},
                                                               {"è", "c3a8"}};
  std::string declarations;
  std::string includes;
  std::string calls = "int main(void) {\n  const float x[2] = {1, 2};\n  float y = 0, total = 0;\n";
  for (const auto& [stem, prefix] : stems) {
    for (const char* extension : {".c", ".h"})
      export_c(net, {ones({1, 2})}, folder / fmt::format("files/{}{}", stem, extension),
               {{hostile}, {"NAN"}, {{hostile, hostile}, {"env", "A-v0"}}});
    declarations += fmt::format("void {}_forward(const float* input, float* output);\n", prefix);
    includes += fmt::format("#include \"files/{0}.h\"\n#include \"files/{0}.h\"\n", stem);
    calls += fmt::format("  {}_forward(x, &y);\n  total += y;\n", prefix);
  }
  calls += fmt::format("  return fabsf(total - {:.8f}f) > 1e-4f;\n}}\n",
                       6 * net(Tensor::from({1, 2}, {1, 2})).item<float>());
  const auto many = [&](const std::vector<Tensor>& x) { return net(x[0] + x[1] + x[2] + x[3] + x[4]); };
  export_c(many, std::vector(5, ones({1, 2})), folder / "unused.h",
           {{"class", "x", "x", "scratch_float32", "unused_constant_0"}, {""}});
  write_file(folder / "linked.c", "#include <math.h>\n" + declarations + calls);
  write_file(folder / "included.c", "#include \"unused.h\"\n" + includes + calls);
  for (const std::string& compiler : c_compilers(1))
    run_in(folder,
           fmt::format("{0} linked.c files/*.c -lm && ./a.out && {0} included.c -lm && ./a.out", compiler));
  run_in(folder, "c++ -std=c++11 -Wall -Wextra -pedantic -Werror -x c++ included.c && ./a.out");
  check_mentions(contents_of(folder / "files/int.c"), "\"env\": \"A-v0\"");
  check_mentions(c_text_of(net, {ones({1, 2})}), "void net_forward(const float* input, float* output)");
}

TEST_CASE("export_c refuses what C cannot do, and leaves the file as it was") {
  const Scratch folder;
  const std::filesystem::path path = folder / "net.c";
  write_file(path, "before");
  const std::vector x{ones({4, 2})};
  const nn::Dropout dropout(0.5, Rng(0));
  const nn::BatchNorm norm(2);
  const auto writes = [](const Tensor& y) {
    y.assign(2 * y);
    return y;
  };
  const auto on_host = [](const Tensor& y) {
    return host_kernel("mine", {y}, {{y.shape()}}, [](auto, auto) {});
  };
  const auto twice = [](const Tensor& y) { return 2 * y; };
  CHECK_ERROR(export_c(dropout, x, path), "as dropout does in training mode; call eval()");
  CHECK_ERROR(export_c(norm, x, path), "as batch norm does in training mode; call eval()");
  CHECK_ERROR(export_c(writes, x, path), "writes to an input");
  CHECK_ERROR(export_c(on_host, x, path), "the host kernel 'mine'");
  CHECK_ERROR(export_c(twice, {ones({2}, DType::bfloat16)}, path), "no bfloat16");
  CHECK_ERROR(export_c(twice, {broadcast_to(ones({}), {1 << 16, 1 << 16})}, path), "[65536, 65536]");
  CHECK_ERROR(export_c(twice, x, path, {{"a", "b"}}), "input_names has 2 names, for 1 input");
  CHECK_ERROR(export_c(twice, x, folder / "net.onnx"), "must end in .c or .h");
  CHECK_ERROR(export_c([](const Tensor&) { return std::vector<Tensor>(); }, x, path), "returns no tensor");
  CHECK(contents_of(path) == "before");

  dropout.eval();
  norm.eval();
  CProgram program;
  program.add(
      "eval mode", [&](const Tensor& y) { return dropout(norm(y)); }, x, 1e-6);
  program.check(c_compilers(1));
}

}  // namespace
}  // namespace tachy::testing
