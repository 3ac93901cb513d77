// A thread turns one Philox block into 16 bytes of samples: the same integers and uniforms as the CPU's, and
// the same normals but for rounding. The key and the count of draws are read from the device, so a graph
// draws anew.

#include <numbers>

#include <tachy/core/detail/philox.h>
#include <tachy/kernels/cuda/device/memory.h>

namespace tachy::cuda {
namespace {

using Bits = std::array<uint32_t, 4>;

struct Draw {
  const uint64_t* state;
  /// For integers.
  const int64_t* choices;
  void* output;
  int64_t first_block;
  int64_t count;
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

/// Box and Muller's pairs.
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

/// A key, and no draws yet.
struct NewState {
  using Type = uint64_t;

  __device__ static Pack<uint64_t, 2> samples(const Bits& bits, const Draw& /*p*/) {
    return {{word(bits, 0), 0}};
  }
};

template <class Kind>
__global__ void __launch_bounds__(kThreads) draw(const __grid_constant__ Draw p) {
  using T = typename Kind::Type;
  const int64_t first = thread_in_grid() * kWidest<T>;
  if (first >= p.count) return;
  const Bits bits = detail::philox(p.state[0], p.state[1], p.first_block + thread_in_grid());
  const int count = static_cast<int>(p.count - first < kWidest<T> ? p.count - first : kWidest<T>);
  store_lanes(static_cast<T*>(p.output) + first, 1, count, Kind::samples(bits, p));
}

template <class Kind>
KernelPtr bind_draw(Gpu& gpu, const OpCall& call) {
  return make_kernel([&gpu, inputs = call.inputs.size(), block = call.attrs.ints[0],
                      count = call.outputs[0].numel()](void* const* operands, std::byte*) {
    launch(gpu, draw<Kind>, Grid::over(divided_up(count, kWidest<typename Kind::Type>)),
           {static_cast<uint64_t*>(operands[0]), static_cast<int64_t*>(operands[inputs - 1]),
            operands[inputs], block, count, gpu.fault()});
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
