// The passes of batch norm. float64 takes the same code, with one lane.

#include <tachy/kernels/cpu/simd/batch_norm.h>

#define HWY_TARGET_INCLUDE "tachy/kernels/cpu/simd/batch_norm.cpp"
#include <hwy/foreach_target.h>
// Only after foreach_target.h:
#include <tachy/kernels/cpu/simd/transforms-inl.h>

HWY_BEFORE_NAMESPACE();
namespace tachy::cpu::HWY_NAMESPACE {
namespace {

/// The hardware stops prefetching at the end of each page.
constexpr size_t kBytesAhead = 4096;

/// Access to a vector of columns: a whole one, or as many floats as `count` says.
template <class T, class... Count>
struct ColumnLanes {
  static constexpr std::conditional_t<std::is_same_v<T, float>, Floats, CappedTag<double, 1>> kTag{};

  HWY_INLINE auto get(const T* from) const {
    if constexpr (sizeof...(Count) == 0) {
      return LoadU(kTag, from);
    } else {
      return load(from, count);
    }
  }
  /// get(), for an operand that is read in order from memory.
  HWY_INLINE auto next(const T* from) const {
    __builtin_prefetch(reinterpret_cast<const char*>(from) + kBytesAhead);
    return get(from);
  }
  template <class Vector>
  HWY_INLINE void put(Vector value, T* to) const {
    if constexpr (sizeof...(Count) == 0) {
      StoreU(value, kTag, to);
    } else {
      store(value, to, count);
    }
  }

  int64_t count;
};

/// Calls `body(column, ColumnLanes)` along a row.
template <class T, class Body>
HWY_INLINE void along_row(int64_t columns, const Body& body) {
  if constexpr (std::is_same_v<T, float>) {
    for_each_vector(0, columns, [&](int64_t j, auto... part) TACHY_INLINED {
      body(j, ColumnLanes<T, decltype(part)...>{(int64_t{0} + ... + part)});
    });
  } else {
    for (int64_t j = 0; j < columns; ++j) body(j, ColumnLanes<T>{});
  }
}

/// Calls `body(element, lanes, of_channel)` for each vector, where `of_channel(values)` gives those of its
/// channels.
template <class T, class Body>
HWY_INLINE void for_each_element(const ChannelMatrices<T>& m, const Body& body) {
  for (int64_t i = 0; i < m.rows && m.are_planes; ++i) {
    along_row<T>(m.columns, [&](int64_t j, auto lanes) TACHY_INLINED {
      body(i * m.pitch + j, lanes, [&](const T* values) TACHY_INLINED { return Set(lanes.kTag, values[i]); });
    });
  }
  for (int64_t i = 0; i < m.rows && !m.are_planes; ++i) {
    along_row<T>(m.columns, [&](int64_t j, auto lanes) TACHY_INLINED {
      body(i * m.pitch + j, lanes, [&](const T* values) TACHY_INLINED { return lanes.get(values + j); });
    });
  }
}

/// The gradient before a ReLU of `centred * scale + bias`.
template <class Vector>
HWY_INLINE Vector gated_by(Vector incoming, Vector centred, Vector scale, Vector bias) {
  return IfThenZeroElse(Le(Add(Mul(centred, scale), bias), Zero(DFromV<Vector>())), incoming);
}

template <class T, bool kIsGradient>
HWY_INLINE void sum_columns(const ChannelMatrices<T> m, T* first, T* second) {
  for (int64_t top = 0; top < m.rows; top += kRowGroup) {
    const int64_t rows = std::min(kRowGroup, m.rows - top);
    along_row<T>(m.columns, [&](int64_t j, auto lanes) TACHY_INLINED {
      const auto mean = lanes.get(m.norm.mean + j);
      auto terms = Zero(lanes.kTag);
      auto products = terms;
      unrolled<kRowGroup>([&](auto i) TACHY_INLINED {
        if (i >= rows) return;
        const int64_t at = (top + i) * m.pitch + j;
        const auto centred = Sub(lanes.next(m.x + at), mean);
        auto term = kIsGradient ? lanes.next(m.incoming + at) : centred;
        if (kIsGradient && m.relu)
          term = gated_by(term, centred, lanes.get(m.norm.scale + j), lanes.get(m.norm.bias + j));
        terms = Add(terms, term);
        products = MulAdd(term, centred, products);
      });
      lanes.put(Add(lanes.get(first + j), terms), first + j);
      lanes.put(Add(lanes.get(second + j), products), second + j);
    });
  }
}

template <class T>
void channel_sums(const ChannelMatrices<T>& m, T* first, T* second) {
  m.incoming == nullptr ? sum_columns<T, false>(m, first, second) : sum_columns<T, true>(m, first, second);
}

template <class T>
void normalise_channels(const ChannelMatrices<T>& given, T* out) {
  const ChannelMatrices<T> m = given;
  for_each_element(m, [&](int64_t at, auto lanes, const auto& of_channel) TACHY_INLINED {
    const auto centred = Sub(lanes.next(m.x + at), of_channel(m.norm.mean));
    auto y = Add(Mul(centred, of_channel(m.norm.scale)), of_channel(m.norm.bias));
    if (m.addend != nullptr) y = Add(y, lanes.get(m.addend + at));
    lanes.put(m.relu ? IfThenZeroElse(Lt(y, Zero(lanes.kTag)), y) : y, out + at);
  });
}

template <class T>
void channels_input_grad(const ChannelMatrices<T>& given, const T* shift, const T* slope, T* out) {
  const ChannelMatrices<T> m = given;
  for_each_element(m, [&](int64_t at, auto lanes, const auto& of_channel) TACHY_INLINED {
    const auto centred = Sub(lanes.next(m.x + at), of_channel(m.norm.mean));
    const auto scale = of_channel(m.norm.scale);
    auto g = lanes.next(m.incoming + at);
    if (m.relu) g = gated_by(g, centred, scale, of_channel(m.norm.bias));
    g = Mul(Sub(Sub(g, of_channel(shift)), Mul(centred, of_channel(slope))), scale);
    lanes.put(m.addend != nullptr ? Add(g, lanes.get(m.addend + at)) : g, out + at);
  });
}

template <class T>
constexpr BatchNormPasses<T> kBatchNormPasses{channel_sums<T>, normalise_channels<T>, channels_input_grad<T>};

}  // namespace

const BatchNormKernels kBatchNormKernels{kBatchNormPasses<float>, kBatchNormPasses<double>};

}  // namespace tachy::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
TACHY_DISPATCH(BatchNormKernels, batch_norm_kernels, kBatchNormKernels)
#endif
