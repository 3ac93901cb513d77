#include "cuda/gpu.h"
#include "vision/stripes.h"

namespace tachy::testing {
namespace {

using Tensors = std::vector<Tensor>;

/// The result and both gradients.
Tensors passes(const Tensor& x, const Tensor& weight, const ConvOptions& options) {
  const Tensor y = conv2d(x, weight, options);
  Tensors results = vjp({y}, {Rng(2).normal(y.shape()).to(y.dtype()).to(y.device())}, {x, weight});
  results.push_back(y);
  return results;
}

TEST_CASE("each named algorithm agrees with float64 in both layouts, or is refused by name") {
  const Tensor x = Rng(0).normal({4, 16, 8, 8});
  const Tensor weight = Rng(1).normal({16, 16, 3, 3});
  const Tensors expected = passes(x.to(DType::float64), weight.to(DType::float64), {.padding = 1});
  for (const char* name : {"auto", "gemm", "direct", "implicit_gemm", "winograd", "winograd_fused",
                           "winograd_nonfused", "fft"}) {
    for (const ImageLayout layout : {ImageLayout::nchw, ImageLayout::nhwc}) {
      INFO(std::string(name), layout == ImageLayout::nchw ? " in NCHW" : " in NHWC");
      const ConvAlgorithm algorithm = parse_conv_algorithm(name);
      try {
        const Tensors actual =
            passes(x.to(kGpu), weight.to(kGpu), {.padding = 1, .algorithms = algorithm, .layout = layout});
        for (size_t i = 0; i < actual.size(); ++i) CHECK(relative_error(actual[i], expected[i]) < 5e-5);
      } catch (const InputError& error) {
        CHECK((algorithm == ConvAlgorithm::winograd || algorithm > ConvAlgorithm::implicit_gemm));
        check_mentions(error.what(), std::string("cuDNN has no ") + name);
      }
    }
  }
  CHECK_ERROR(conv2d(x.to(kGpu), weight.to(kGpu), {.stride = 2, .algorithms = ConvAlgorithm::winograd}),
              "forward pass of 16x8x8>16,k3x3,s2x2");
  CHECK_ERROR(conv2d(x, weight, {.algorithms = ConvAlgorithm::fft}), "fft needs a GPU");
}

TEST_CASE("a convolution takes an empty batch, and views that are not aligned") {
  const auto both = [](const Tensor& x, const Tensor& weight) {
    const Tensors expected = passes(x, weight, {});
    const Tensor shifted = reshape(slice(concatenate({zeros({1}), flatten(x)}, 0).to(kGpu), 0, 1), x.shape());
    const Tensors actual = passes(shifted, weight.to(kGpu), {});
    for (size_t i = 0; i < actual.size(); ++i) check_close(actual[i], expected[i], 1e-4);
  };
  for (const int64_t batch : {0, 2}) both(Rng(0).normal({batch, 3, 5, 5}), Rng(1).normal({2, 3, 3, 3}));
}

TEST_CASE("batch norm's variance survives a large mean, and the running one is unbiased") {
  const nn::BatchNorm norm(1);
  norm.to(kGpu);
  norm(Tensor::from({1, 3}, {2, 1}).to(kGpu));
  check_close(stack({norm.state().at("running_mean"), norm.state().at("running_var")}), {0.2, 1.1});
  check_close(norm(Tensor::from({9999, 10000, 10001}, {3, 1}).to(kGpu)), {-1.22474, 0, 1.22474}, 1e-5);
}

TEST_CASE("batch norm's fusions change no bit, in either layout and in bfloat16") {
  for (const Precision precision : {Precision::fp32, Precision::bf16}) {
    const Arithmetic arithmetic(precision, true);
    const TinyWrn fused(kGpu, {.depth = 10, .width = 1}, {.disabled_passes = {"library_norms"}});
    const TinyWrn plain(kGpu, {.depth = 10, .width = 1},
                        {.disabled_passes = {"library_norms", "fuse_image_ops", "batch_elementwise"}});
    CHECK(identical(fused.after(2), plain.after(2)));
    check_mentions(fused.step.listing(), "batch_norm+relu(");
    check_mentions(fused.step.listing(), "batch_norm_grad+add+relu(");
  }
}

TEST_CASE("a deterministic network repeats to the bit, in each precision") {
  for (const Precision precision : {Precision::fp32, Precision::tf32, Precision::bf16}) {
    const Arithmetic arithmetic(precision, true);
    const NamedTensors first = TinyWrn(kGpu).after(3);
    CHECK(identical(TinyWrn(kGpu).after(3), first));
    CHECK(conv_picks().find("atomic") == std::string::npos);
    for (const auto& [name, tensor] : first) CHECK(tensor.dtype() != DType::bfloat16);
  }
}

TEST_CASE("bf16 keeps images in bfloat16 with their channels last from the first layer to the last") {
  const Arithmetic arithmetic(Precision::bf16);
  const TinyWrn wrn(kGpu);
  wrn.after(1);
  for (const OpProfile& op : wrn.step.profile()) {
    if (op.name.starts_with("conv2d") || op.name.find("norm") != std::string::npos)
      check_mentions(op.description, ")bfloat16");
  }
  CHECK(wrn.net(wrn.images).dtype() == DType::float32);
}

TEST_CASE("under bf16 a bias keeps images in bfloat16, and sums, losses and host kernels get float32") {
  const Arithmetic arithmetic(Precision::bf16);
  const nn::Conv2d conv(1, 1, 1, Rng(0, kGpu));
  for (const Tensor& parameter : conv.parameters()) parameter.assign(0.5);
  const Tensor y = conv(ones({1, 1, 1, 257}, DType::float32, kGpu));
  CHECK(y.dtype() == DType::bfloat16);
  CHECK(sum(y).item<float>() == 257);
  CHECK(nn::binary_cross_entropy_with_logits(y, y, nn::Reduction::none).dtype() == DType::float32);
  for (const Tensor& gradient : grad(sum(y) + max(y), conv.parameters())) {
    CHECK(gradient.dtype() == DType::float32);
    check_close(gradient, {258}, 1e-2);
  }
  const auto first = [](std::span<const HostArray> in, std::span<HostArray> out) {
    out[0].values<float>()[0] = in[0].values<float>()[0];
  };
  check_close(host_kernel("first", {y}, {{{1}}}, first)[0], {1});
}

TEST_CASE("a loader gives a GPU the CPU's batches, kept there or not") {
  const vision::DatasetPtr data = stripes(21);
  for (const bool shuffle : {true, false}) {
    vision::Loader on_cpu(data, {.batch_size = 8, .shuffle = shuffle, .seed = 3});
    vision::Loader on_gpu(data, {.batch_size = 8, .shuffle = shuffle, .seed = 3, .device = kGpu});
    for (const int64_t index : {0, 1, 2, 3, 8, 0}) {
      const auto [images, labels] = on_gpu.batch(index);
      CHECK(images.device() == kGpu);
      CHECK(identical(images, on_cpu.batch(index).images));
      CHECK(identical(labels, on_cpu.batch(index).labels));
    }
  }
}

TEST_CASE("a classifier learns on a GPU in bf16, with dropout, and scores the same on the CPU") {
  const Arithmetic arithmetic(Precision::bf16);
  const vision::DatasetPtr data = stripes(64);
  const vision::Classifier classifier(data, {.model = "wrn-10-1", .dropout = 0.1, .device = kGpu});
  vision::Trainer trainer(classifier, data,
                          {.epochs = 8, .batch_size = 16, .learning_rate = 0.05, .augment = false});
  trainer.learn(trainer.budget());
  const vision::Evaluation result = vision::evaluate(classifier, stripes(30, 1));
  CHECK(result.accuracy > 0.9);
  const vision::Classifier copy(data, {.model = "wrn-10-1", .dropout = 0.1});
  assign_all(copy.state(), classifier.state());
  CHECK(vision::evaluate(copy, stripes(30, 1)).loss == doctest::Approx(result.loss).epsilon(0.03));
}

}  // namespace
}  // namespace tachy::testing
