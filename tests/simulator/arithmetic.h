// What the libraries compute. Nothing here checks an address or a shape.
#pragma once

#include <cstddef>
#include <cstdint>

namespace tachy::simulator {

enum class Type { bfloat16, float32, float64 };

inline size_t size_of(Type type) { return type == Type::bfloat16 ? 2 : type == Type::float32 ? 4 : 8; }

// How float inputs are rounded before they are multiplied.
enum class Rounding { none, tf32, bfloat16 };

// Images are indexed N, C, H, W; filters K, C, R, S; matrices 0, batch, row, column. Strides count elements.
struct View {
  void* data = nullptr;
  Type type = Type::float32;
  int64_t size[4] = {1, 1, 1, 1};
  int64_t stride[4] = {0, 0, 0, 0};

  int64_t count() const { return size[0] * size[1] * size[2] * size[3]; }
  View at(const void* address) const {
    View view = *this;
    view.data = const_cast<void*>(address);
    return view;
  }
  View swapped(int a, int b) const {
    View view = *this;
    view.size[a] = size[b], view.size[b] = size[a];
    view.stride[a] = stride[b], view.stride[b] = stride[a];
    return view;
  }
};

// output = alpha * result + beta * output, where a beta of 0 leaves the output unread.
struct Blend {
  double alpha = 1, beta = 0;
};

// d = relu(alpha * a b + beta * c + bias). Sums are float, or double for double data.
struct Product {
  View a, b, c, d;
  View bias;  // Shaped like d, or without data.
  Blend blend;
  Rounding rounding = Rounding::none;
  bool relu = false, relu_drops_nan = false;
};
void multiply(const Product& product);

enum class Pass { forward, backward_data, backward_filter };

// The forward pass writes y, and the others write x or w from the gradient in y.
struct Convolution {
  Pass pass = Pass::forward;
  View x, w, y;
  int pad[2] = {}, stride[2] = {}, dilation[2] = {};
  int groups = 1;
  bool flips_filter = false;
  Blend blend;
  Rounding rounding = Rounding::none;
};
// `order` picks the term at which each sum begins, which changes nothing but its rounding.
void convolve(const Convolution& convolution, int64_t order);

// y = relu(scale * (x - mean) / sqrt(variance + epsilon) + bias + z) over each channel. Optional views have
// no data.
struct BatchNorm {
  View x, z, y, scale, bias;
  View running_mean, running_variance, saved_mean, saved_inverse_deviation;
  View dy, dz, dx, dscale, dbias;
  Blend blend, parameter_blend;
  double factor = 0, epsilon = 0;
  bool relu = false, relu_drops_nan = false;
};
void normalize(const BatchNorm& norm);
void normalize_backward(const BatchNorm& norm);
// A fingerprint of the bias and of which elements of y are positive.
uint64_t gate_fingerprint(const BatchNorm& norm);

}  // namespace tachy::simulator
