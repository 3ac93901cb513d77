// A thread turns one Philox block into 16 bytes of samples: the same integers and uniforms as the CPU's, and
// the same normals but for rounding. The key and the count of draws are read from the device, so each
// replay of a CUDA graph draws new numbers.

#include <numbers>

#include <tachy/core/detail/philox.h>
#include <tachy/kernels/cuda/device/memory.h>

namespace tachy::cuda {
namespace {

using Bits = std::array<uint32_t, 4>;

struct Draw {
  const uint64_t* state;
  /// The exclusive upper bound of integers().
  const int64_t* choices;
  void* output;
  detail::DrawPart part;
  /// The most Philox blocks that one range of `part` touches, and the number of its ranges.
  int64_t blocks;
  int64_t ranges;
  Fault* fault;
};

__device__ uint64_t word(const Bits& bits, int index) {
  return bits[2 * index] | uint64_t{bits[2 * index + 1]} << 32;
}

template <class T>
struct Uniform {
  using Type = T;

  __device__ static Pack<T, kWidest<T>> samples(const Bits& bits, const Draw& /*p*/) {
    Pack<T, kWidest<T>> values;
#pragma unroll
    for (int lane = 0; lane < kWidest<T>; ++lane) {
      if constexpr (std::is_same_v<T, float>) {
        values[lane] = static_cast<float>(bits[lane] >> 8) * 0x1p-24F;
      } else {
        values[lane] = detail::unit_double(word(bits, lane));
      }
    }
    return values;
  }
};

/// The Box-Muller transform.
template <class T>
struct Normal {
  using Type = T;

  __device__ static Pack<T, kWidest<T>> samples(const Bits& bits, const Draw& p) {
    auto values = Uniform<T>::samples(bits, p);
#pragma unroll
    for (int lane = 0; lane < kWidest<T>; lane += 2) {
      const T radius = std::sqrt(-2 * std::log(1 - values[lane]));
      const T angle = static_cast<T>(2 * std::numbers::pi) * values[lane + 1];
      values[lane] = radius * std::cos(angle);
      values[lane + 1] = radius * std::sin(angle);
    }
    return values;
  }
};

struct Integers {
  using Type = int64_t;

  __device__ static Pack<int64_t, 2> samples(const Bits& bits, const Draw& p) {
    if (!p.fault->admits(Fault::Op::integers, 0, *p.choices)) return {};
    return {{static_cast<int64_t>(detail::below(word(bits, 0), *p.choices)),
             static_cast<int64_t>(detail::below(word(bits, 1), *p.choices))}};
  }
};

/// The state of a split generator: a new key, and a count of 0 draws.
struct NewState {
  using Type = uint64_t;

  __device__ static Pack<uint64_t, 2> samples(const Bits& bits, const Draw& /*p*/) {
    return {{word(bits, 0), 0}};
  }
};

template <class Kind>
__global__ void __launch_bounds__(kThreads) draw(const __grid_constant__ Draw p) {
  using T = typename Kind::Type;
  const int64_t range = p.ranges == 1 ? 0 : thread_in_grid() / p.blocks;
  const int64_t start = p.part.first + range * p.part.stride;
  const int64_t block = start / kWidest<T> + thread_in_grid() - range * p.blocks;
  // Negative if the range starts inside the block.
  const int64_t offset = block * kWidest<T> - start;
  const int64_t left = p.part.length - offset;
  if (range >= p.ranges || left <= 0) return;
  const auto samples = Kind::samples(detail::philox(p.state[0], p.state[1], block), p);
  T* out = static_cast<T*>(p.output) + range * p.part.length;
  const int count = static_cast<int>(left < kWidest<T> ? left : kWidest<T>);
  if (offset >= 0) return store_lanes(out + offset, 1, count, samples);
#pragma unroll
  for (int lane = 0; lane < kWidest<T>; ++lane) {
    if (offset + lane >= 0 && lane < count) out[offset + lane] = samples[lane];
  }
}

template <class Kind>
KernelPtr bind_draw(Gpu& gpu, const OpCall& call) {
  constexpr int64_t kPerBlock = kWidest<typename Kind::Type>;
  const auto part = call.attrs.as<detail::DrawPart>();
  const int64_t ranges = part.length == 0 ? 0 : call.outputs[0].numel() / part.length;
  const int64_t most_skipped = part.stride % kPerBlock == 0 ? part.first % kPerBlock : kPerBlock - 1;
  const int64_t blocks = divided_up(most_skipped + part.length, kPerBlock);
  return make_kernel([=, &gpu, inputs = call.inputs.size()](void* const* operands, std::byte*) {
    launch(gpu, draw<Kind>, Grid::over(ranges * blocks),
           {static_cast<uint64_t*>(operands[0]), static_cast<int64_t*>(operands[inputs - 1]),
            operands[inputs], part, blocks, ranges, gpu.fault()});
  });
}

}  // namespace

KernelPtr bind_uniform(Gpu& gpu, const OpCall& call) {
  return (call.outputs[0].dtype == DType::float32 ? bind_draw<Uniform<float>>
                                                  : bind_draw<Uniform<double>>)(gpu, call);
}

KernelPtr bind_normal(Gpu& gpu, const OpCall& call) {
  return (call.outputs[0].dtype == DType::float32 ? bind_draw<Normal<float>>
                                                  : bind_draw<Normal<double>>)(gpu, call);
}

KernelPtr bind_integers(Gpu& gpu, const OpCall& call) { return bind_draw<Integers>(gpu, call); }
KernelPtr bind_split_state(Gpu& gpu, const OpCall& call) { return bind_draw<NewState>(gpu, call); }

}  // namespace tachy::cuda
