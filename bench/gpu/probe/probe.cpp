// Asks cuDNN, cuBLASLt and NCCL what their documentation leaves open.
// Usage: tachy_gpu_probe [QUESTION]. Without one it lists them. A CUDA error can spoil every later call,
// which is why a process answers only one.

#include "probe.h"

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstdio>

namespace probe {
namespace {

template <class T>
void upload(const Values& values, void* target) {
  const std::vector<T> host(values.begin(), values.end());
  check(cudaMemcpyAsync(target, host.data(), host.size() * sizeof(T), cudaMemcpyHostToDevice, stream()),
        "upload");
  check(cudaStreamSynchronize(stream()), "upload");
}

template <class T>
Values download(const void* source, size_t size) {
  std::vector<T> host(size);
  check(cudaMemcpyAsync(host.data(), source, size * sizeof(T), cudaMemcpyDeviceToHost, stream()), "download");
  check(cudaStreamSynchronize(stream()), "download");
  Values values(size);
  for (size_t i = 0; i < size; ++i) values[i] = static_cast<float>(host[i]);
  return values;
}

bool same_bits(const Values& a, const Values& b) {
  return std::equal(a.begin(), a.end(), b.begin(), [](double x, double y) {
    return std::bit_cast<uint64_t>(x) == std::bit_cast<uint64_t>(y);
  });
}

std::shared_ptr<CUgraph_st> record(const std::function<void()>& work) {
  cudaGraph_t graph = nullptr;
  check(cudaStreamBeginCapture(stream(), cudaStreamCaptureModeThreadLocal), "capture");
  try {
    work();
  } catch (const std::exception& failure) {
    // Or the stream would go on capturing the next row.
    if (cudaStreamEndCapture(stream(), &graph) == cudaSuccess) cudaGraphDestroy(graph);
    throw std::runtime_error(fmt::format("under capture, {}", failure.what()));
  }
  check(cudaStreamEndCapture(stream(), &graph), "capture");
  return {graph, cudaGraphDestroy};
}

}  // namespace

void check(cudaError_t status, const char* what) {
  if (status != cudaSuccess) throw std::runtime_error(fmt::format("{}: {}", what, cudaGetErrorName(status)));
}

cudaStream_t stream() {
  static cudaStream_t made = nullptr;
  if (made == nullptr) check(cudaStreamCreateWithFlags(&made, cudaStreamNonBlocking), "stream");
  return made;
}

std::shared_ptr<void> device_bytes(size_t bytes) {
  void* memory = nullptr;
  if (bytes == 0) return nullptr;
  check(cudaMalloc(&memory, bytes), "allocation");
  return {memory, cudaFree};
}

Buffer::Buffer(const Values& values, cudaDataType type, size_t offset)
    : type_(type),
      size_(values.size()),
      memory_(device_bytes((offset + size_) * element_bytes())),
      start_(static_cast<char*>(memory_.get()) + offset * element_bytes()) {
  (type == CUDA_R_32F   ? upload<float>
   : type == CUDA_R_16F ? upload<__half>
                        : upload<__nv_bfloat16>)(values, start_);
}

Values Buffer::read() const {
  if (type_ == CUDA_R_32F) return download<float>(start_, size_);
  return type_ == CUDA_R_16F ? download<__half>(start_, size_) : download<__nv_bfloat16>(start_, size_);
}

void Buffer::poison() const {
  check(cudaMemsetAsync(start_, 0xff, size_ * element_bytes(), stream()), "fill");
}

Values noise(size_t size, unsigned seed) {
  uint64_t state = seed * 0x9e3779b97f4a7c15;
  Values values(size);
  for (double& value : values) {
    state = state * 6364136223846793005 + 1;
    value = static_cast<double>(state >> 11) * 0x1p-52 - 1;
  }
  return values;
}

double error_of(const Values& got, const Values& wanted) {
  double difference = 0;
  double scale = 0;
  for (size_t i = 0; i < wanted.size(); ++i) {
    if (std::isnan(got[i] - wanted[i])) return NAN;
    difference = std::max(difference, std::abs(got[i] - wanted[i]));
    scale = std::max(scale, std::abs(wanted[i]));
  }
  return scale > 0 ? difference / scale : difference;
}

std::string replayed(const std::function<void()>& work, const std::vector<Buffer>& outputs) {
  const auto result_of = [&](const std::function<void()>& run) {
    for (const Buffer& output : outputs) output.poison();
    run();
    Values all;
    for (const Buffer& output : outputs) {
      for (const double value : output.read()) all.push_back(value);
    }
    return all;
  };
  const Values eager = result_of(work);
  if (std::isnan(error_of(eager, eager))) return "NaN when eager";
  const bool repeats = same_bits(result_of(work), eager) && same_bits(result_of(work), eager);
  const auto graph = record(work);
  size_t nodes = 0;
  check(cudaGraphGetNodes(graph.get(), nullptr, &nodes), "nodes");
  cudaGraphExec_t made = nullptr;
  check(cudaGraphInstantiateWithFlags(&made, graph.get(), 0), "instantiation");
  const std::shared_ptr<CUgraphExec_st> executable(made, cudaGraphExecDestroy);
  std::string verdict = "same bits";
  for (int replay = 0; replay < 3; ++replay) {
    const Values got = result_of([&] { check(cudaGraphLaunch(made, stream()), "replay"); });
    if (!same_bits(got, eager)) verdict = fmt::format("differs by {:.1e}", error_of(got, eager));
  }
  return fmt::format("{}{}, nodes: {}", verdict, repeats ? "" : ", eager runs vary", nodes);
}

std::string attempt(const std::function<std::string()>& answer) {
  try {
    return answer();
  } catch (const std::exception& failure) {
    cudaGetLastError();
    const bool lost = cudaDeviceSynchronize() != cudaSuccess;
    return fmt::format("{}{}", failure.what(), lost ? " (context lost)" : "");
  }
}

void print_head(const std::string& caption, const Cells& titles) {
  fmt::print("{}\n\n", caption);
  print_row(titles);
  print_row(Cells(titles.size(), "---"));
}

void print_row(const Cells& cells) {
  for (std::string cell : cells) {
    std::replace_if(
        cell.begin(), cell.end(), [](char c) { return c == '|' || c == '\n'; }, ' ');
    fmt::print("| {} ", cell);
  }
  fmt::print("|\n");
  std::fflush(stdout);
}

}  // namespace probe

int main(int argc, char** argv) {
  const std::pair<std::string_view, void (*)()> questions[] = {{"winograd", probe::winograd},
                                                               {"bfloat16", probe::bfloat16},
                                                               {"find", probe::find},
                                                               {"batch-norm", probe::batch_norm},
                                                               {"batch-norm-edges", probe::batch_norm_edges},
                                                               {"capture", probe::capture},
                                                               {"epilogue", probe::epilogue},
                                                               {"nccl", probe::nccl}};
  if (argc == 1) {
    for (const auto& question : questions) fmt::print("{}\n", question.first);
    return 0;
  }
  for (const auto& [name, answer] : questions) {
    if (argc != 2 || name != argv[1]) continue;
    if (const cudaError_t status = cudaSetDevice(0); status != cudaSuccess) {
      fmt::print(stderr, "tachy_gpu_probe: no usable NVIDIA driver or GPU ({})\n",
                 cudaGetErrorString(status));
      return 1;
    }
    try {
      answer();
      return 0;
    } catch (const std::exception& failure) {
      fmt::print(stderr, "tachy_gpu_probe: {}: {}\n", name, failure.what());
      return 1;
    }
  }
  fmt::print(stderr, "usage: tachy_gpu_probe [QUESTION]; without an argument it lists the questions\n");
  return 2;
}
