// The back end under each behaviour that the documentation of cuBLASLt and cuDNN allows.

#include "cuda/simulated/fixture.h"

namespace tachy::testing {
namespace {

struct Libraries : Simulated {
  /// The algorithms of a layer's three passes.
  std::string algorithms_of(const ConvAlgorithms& named = {}, int64_t batch = 2) const {
    const Tensor x = ones({batch, 8, 8, 8}, DType::float32, kGpu);
    const Tensor weight = ones({8, 8, 3, 3}, DType::float32, kGpu);
    const auto function = compile([&] {
      return grad(sum(square(conv2d(x, weight, {.padding = 1, .algorithms = named}))), {x, weight});
    });
    function();
    std::string names;
    for (const OpProfile& op : function.profile()) names += op.layer.empty() ? "" : op.algorithm + " ";
    return names;
  }
};

TEST_CASE_FIXTURE(Libraries, "a layer is right whichever share of its epilogue cuBLASLt takes") {
  const Tensor x = where(eye(5, DType::boolean) && arange(5) == 2, NAN, Rng(0).normal({5, 5}));
  const auto algorithm = [&] {
    const auto layer = [](const Tensor& y) { return relu(matmul(y, transpose(y)) + y[0] + y); };
    const auto compiled = compile(layer);
    for (int call = 0; call < 2; ++call) check_close(compiled(x.to(kGpu)), layer(x), 1e-5);
    REQUIRE(compiled.profile().size() == 1);
    return compiled.profile().front().algorithm;
  };
  CHECK(algorithm() == "cuBLASLt");
  settings.relu_drops_nan = true;
  CHECK(algorithm() == "cuBLASLt and a formula");
  settings.lt_finds_algorithms = false;
  CHECK(algorithm() == "cuBLAS");
}

TEST_CASE_FIXTURE(Libraries, "winograd is fused where cuDNN has that, and the trace says which ran") {
  settings.capability = 80;
  CHECK(algorithms_of(ConvAlgorithm::winograd) == "winograd_fused winograd_fused winograd_nonfused ");
  CHECK(algorithms_of({ConvAlgorithm::gemm, ConvAlgorithm::fft, ConvAlgorithm::direct}) ==
        "gemm fft implicit_gemm ");
  settings.capability = 90;
  CHECK(algorithms_of(ConvAlgorithm::winograd) == "winograd_nonfused winograd_nonfused winograd_nonfused ");
  CHECK_ERROR(algorithms_of(ConvAlgorithm::winograd_fused),
              "cuDNN has no winograd_fused for the forward pass");
}

TEST_CASE_FIXTURE(
    Libraries,
    "auto measures a shape once; stored algorithms come before the cache, and that before a benchmark") {
  const std::string first = algorithms_of();
  const std::string selected = conv_picks();
  check_mentions(first, "atomic");
  check_mentions(selected, ":forward:2x8x8x8>8,k3x3,p1x1,nchw,float32=winograd");
  check_mentions(selected, ",cudnn9");

  settings.reverse_conv_costs = true;
  set_conv_picks("");
  CHECK(algorithms_of() == first);
  CHECK(algorithms_of({}, 3) != first);
  write_file(cache / "tachy/conv-picks",
             "a damaged line\n" + selected.substr(0, selected.find('=')) + "=unknown\n");
  set_conv_picks("");
  CHECK(algorithms_of() != first);
  set_conv_picks(selected);
  CHECK(algorithms_of() == first);
  set_conv_picks(selected.substr(0, selected.find('=')) + "=unknown");
  CHECK_ERROR(algorithms_of(), "the stored algorithm unknown does not fit");
}

TEST_CASE_FIXTURE(
    Libraries,
    "auto skips nondeterministic and failing algorithms, and tolerates a cache that cannot be written") {
  write_file(cache / "tachy", "a file");
  set_deterministic(true);
  simulator::fail_next("cudnnConvolutionForward");
  CHECK(algorithms_of().find("atomic") == std::string::npos);
  check_mentions(conv_picks(), ",deterministic=");
}

TEST_CASE_FIXTURE(Libraries, "an algorithm that disagrees with the CPU is dropped, however it was selected") {
  check_mentions(algorithms_of(), "winograd");
  const std::string selected = conv_picks();
  const std::string cached = contents_of(cache / "tachy/conv-picks");

  // Another machine, with a GPU of the same name.
  const Simulated other;
  settings.defect = "winograd";
  const auto avoids_winograd = [&] { return algorithms_of().find("winograd") == std::string::npos; };
  set_conv_picks("");
  CHECK(avoids_winograd());
  set_conv_picks(selected);
  CHECK(avoids_winograd());
  CHECK(conv_picks().find("winograd") == std::string::npos);
  write_file(other.cache / "tachy/conv-picks", cached);
  set_conv_picks("");
  CHECK(avoids_winograd());
  CHECK_ERROR(algorithms_of(ConvAlgorithm::winograd), "disagrees with the CPU");
  settings.defect = "convolutions";
  CHECK_ERROR(algorithms_of({}, 5), "disagrees with the CPU");
}

TEST_CASE_FIXTURE(Libraries, "cuDNN's batch norm is taken only if it is right, and the faster") {
  const auto is_taken = [&](const std::string& defect, int64_t batch, bool deterministic = false) {
    const Simulated machine;
    set_deterministic(deterministic);
    settings.defect = defect;
    const auto step = compile([](const Tensor& x, const Tensor& weight, const Tensor& scale) {
      const ConvOptions options{.algorithms = ConvAlgorithm::direct, .layout = ImageLayout::nhwc};
      const Tensor y =
          batch_norm(conv2d(x, weight, options), scale, scale, zeros_like(scale), ones_like(scale));
      return grad(sum(conv2d(relu(y), weight, options)), {x, scale});
    });
    const Rng rng(0, kGpu);
    step(rng.normal({batch, 4, 3, 3}), rng.normal({4, 4, 1, 1}), rng.normal({4}));
    return count_of(step.profile(), "norm_in_cudnn") == 1;
  };
  for (const int64_t batch : {1, 3, 8}) CHECK(is_taken("", batch));
  CHECK(!is_taken("batch_norm", 4));
  CHECK(!is_taken("batch_norm_grad", 4));
  CHECK(!is_taken("", 4, true));
  settings.slow_batch_norm = true;
  CHECK(!is_taken("", 4));
}

TEST_CASE_FIXTURE(Libraries, "strict float32 does not let the libraries use TF32") {
  const Tensor x = Rng(0).normal({2, 8, 6, 6});
  const auto both = [](const Tensor& y) { return std::pair(conv2d(y, y), matmul(y, y)); };
  const auto exact = both(x);
  for (const Precision precision : {Precision::fp32, Precision::tf32, Precision::bf16}) {
    set_precision(precision);
    CHECK((relative_error(both(x.to(kGpu)).first, exact.first) < 1e-6) == (precision == Precision::fp32));
    CHECK((relative_error(both(x.to(kGpu)).second, exact.second) < 1e-6) == (precision == Precision::fp32));
  }
}

TEST_CASE_FIXTURE(Libraries, "cuDNN's batch norm serves NHWC if it will, and our own does otherwise") {
  const NamedTensors expected = TinyWrn(Device()).after(2);
  const auto library_norms = [&](ImageLayout layout) {
    const TinyWrn wrn(kGpu, {.depth = 10, .width = 1, .layout = layout});
    for (const auto& [name, tensor] : wrn.after(2)) check_close(tensor, expected.at(name), 1e-3);
    const std::vector<OpProfile> ops = wrn.step.profile();
    CHECK(count_of(ops, "norm_in_cudnn") + count_of(ops, "norm") == 7);
    CHECK(count_of(ops, "norm_in_cudnn") == count_of(ops, "norm_grad_in_cudnn"));
    return count_of(ops, "norm_in_cudnn");
  };
  CHECK(library_norms(ImageLayout::nchw) == 0);
  // The first one's gradient has a residual added, and the last one's is a broadcast.
  CHECK(library_norms(ImageLayout::nhwc) == 5);
  settings.fused_batch_norm = false;
  CHECK(library_norms(ImageLayout::nhwc) == 0);
}

}  // namespace
}  // namespace tachy::testing
