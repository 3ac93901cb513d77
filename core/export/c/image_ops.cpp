// The C of convolutions and pooling.

#include <tachy/core/export/c/arithmetic.h>
#include <tachy/core/export/c/ops.h>
#include <tachy/core/export/c/text.h>
#include <tachy/core/ops/image_schema.h>

namespace tachy::detail::c99 {
namespace {

/// How the taps of a sliding window meet one axis of an image.
struct WindowAxis {
  /// The position in the image of a tap of a window.
  std::string source(const std::string& window, const std::string& tap) const {
    return plus(times(window, stride), times(tap, dilation)) +
           (padding > 0 ? fmt::format(" - {}", padding) : "");
  }

  int64_t stride;
  int64_t padding;
  int64_t dilation = 1;
};

/// The sizes of any of the three convolution ops.
struct Convolution : ConvShapes {
  explicit Convolution(const Instruction& op) : Convolution(op.call(), op.attrs.as<ConvAttrs>().options) {}
  Convolution(const OpCall& call, const ConvOptions& options)
      : ConvShapes(call),
        dtype(call.outputs[0].dtype),
        groups(options.groups),
        channels(weight[1]),
        filters(weight[0] / groups),
        down{options.stride.height, options.padding.height, options.dilation.height},
        across{options.stride.width, options.padding.width, options.dilation.width} {}

  /// The position of channel `c` or filter `o` of group `g` among those of all groups.
  std::string channel() const { return groups == 1 ? "c" : fmt::format("({} + c)", times("g", channels)); }
  std::string filter() const { return groups == 1 ? "o" : fmt::format("({} + o)", times("g", filters)); }

  DType dtype;
  int64_t groups;
  /// The input and output channels of one group.
  int64_t channels;
  int64_t filters;
  WindowAxis down;
  WindowAxis across;
};

/// The element of a tensor of four axes. An empty position is 0.
std::string element(const Pointer& x, const std::array<std::string, 4>& position) {
  std::string offset;
  for (int axis = 0; axis < 4; ++axis) offset = plus(offset, x.steps(axis, position[axis]));
  return x.at(offset);
}

/// Nested loops, each with its variable and its count. `g` has none if there is one group.
void nest(Function& f, std::span<const std::pair<const char*, int64_t>> loops, const Function::Body& body) {
  if (loops.empty()) return body();
  const auto inner = [&] { nest(f, loops.subspan(1), body); };
  if (loops[0].first == std::string_view("g") && loops[0].second == 1) return inner();
  f.loop(loops[0].first, loops[0].second, inner);
}

void nest(Function& f, std::initializer_list<std::pair<const char*, int64_t>> loops,
          const Function::Body& body) {
  nest(f, std::span(loops.begin(), loops.size()), body);
}

/// Declares `row` and `column`, the pixel under tap (r, s) of window (i, j), and returns whether it is in the
/// image.
std::string find_pixel(Function& f, const WindowAxis& down, const WindowAxis& across, const Shape& image) {
  f.line("const long row = {}, column = {};", down.source("i", "r"), across.source("j", "s"));
  return fmt::format("row >= 0 && row < {} && column >= 0 && column < {}", image[2], image[3]);
}

}  // namespace

// Each window is gathered once, and is then one contiguous dot product with each filter.
void write_conv2d(Function& f, const Instruction& op) {
  const Convolution conv(op);
  const int64_t taps = conv.weight[2] * conv.weight[3];
  const int64_t depth = conv.channels * taps;
  Value weight = op.inputs[1];
  if (!weight.layout.is_dense()) {
    weight = f.writer.workspace(conv.weight, conv.dtype);
    write_copy(f.writer, op.inputs[1], weight);
  }
  const Pointer& x = f.input("x", op.inputs[0]);
  const Pointer& w = f.input("w", weight);
  const Pointer& y = f.output("y", op.outputs[0]);
  const Pointer& patch =
      f.output("patch", f.writer.workspace({1, conv.channels, conv.weight[2], conv.weight[3]}, conv.dtype));
  nest(f, {{"n", conv.y[0]}, {"g", conv.groups}, {"i", conv.y[2]}, {"j", conv.y[3]}}, [&] {
    nest(f, {{"r", conv.weight[2]}, {"s", conv.weight[3]}}, [&] {
      f.line("const int inside = {};", find_pixel(f, conv.down, conv.across, conv.x));
      f.loop("c", conv.channels, [&] {
        f.line("{} = inside ? {} : 0;", element(patch, {"", "c", "r", "s"}),
               element(x, {"n", conv.channel(), "row", "column"}));
      });
    });
    f.loop("o", conv.filters, [&] {
      f.line("{} = {};", element(y, {"n", conv.filter(), "i", "j"}),
             dot(f.writer, conv.dtype, patch.at(), 1, w.at(times(conv.filter(), depth)), 1,
                 std::to_string(depth), depth));
    });
  });
}

// For each tap, at most one window covers a pixel. It adds a dot product over the filters.
void write_conv2d_input_grad(Function& f, const Instruction& op) {
  const Convolution conv(op);
  const Pointer& y = f.input("y", op.inputs[0]);
  const Pointer& w = f.input("w", op.inputs[1]);
  const Pointer& x = f.output("x", op.outputs[0]);
  const auto find_window = [&](const char* window, const char* pixel, const char* tap, const WindowAxis& axis,
                               int64_t count) {
    f.line("const long {0}_start = {1} + {2} - {3}, {0} = {0}_start / {4};", window, pixel, axis.padding,
           times(tap, axis.dilation), axis.stride);
    f.line("if ({0}_start < 0 || {0}_start % {1} != 0 || {0} >= {2}) continue;", window, axis.stride, count);
  };
  const std::string first = conv.groups == 1 ? "" : times("g", conv.filters);
  nest(
      f,
      {{"n", conv.x[0]}, {"g", conv.groups}, {"row", conv.x[2]}, {"column", conv.x[3]}, {"c", conv.channels}},
      [&] {
        const Sum sum(f, conv.dtype, Sum::needs_compensation(conv.dtype, conv.weight[2] * conv.weight[3]));
        f.loop("r", conv.weight[2], [&] {
          find_window("i", "row", "r", conv.down, conv.y[2]);
          f.loop("s", conv.weight[3], [&] {
            find_window("j", "column", "s", conv.across, conv.y[3]);
            sum.add(dot(f.writer, conv.dtype, element(y, {"n", first, "i", "j"}), y.layout.strides[1],
                        element(w, {first, "c", "r", "s"}), w.layout.strides[0], std::to_string(conv.filters),
                        conv.filters));
          });
        });
        f.line("{} = sum;", element(x, {"n", conv.channel(), "row", "column"}));
      });
}

// Each row of windows adds a dot product, over those windows whose tap is in the image.
void write_conv2d_weight_grad(Function& f, const Instruction& op) {
  const Convolution conv(op);
  const Pointer& x = f.input("x", op.inputs[0]);
  const Pointer& y = f.input("y", op.inputs[1]);
  const Pointer& w = f.output("w", op.outputs[0]);
  nest(f,
       {{"g", conv.groups},
        {"o", conv.filters},
        {"c", conv.channels},
        {"r", conv.weight[2]},
        {"s", conv.weight[3]}},
       [&] {
         const Sum sum(f, conv.dtype, Sum::needs_compensation(conv.dtype, conv.y[0] * conv.y[2]));
         f.line("long j = 0, end = {};", conv.y[3]);
         f.line("while (j < end && {} < 0) ++j;", conv.across.source("j", "s"));
         f.line("while (j < end && {} >= {}) --end;", conv.across.source("(end - 1)", "s"), conv.x[3]);
         nest(f, {{"n", conv.y[0]}, {"i", conv.y[2]}}, [&] {
           f.line("if (!({})) continue;", find_pixel(f, conv.down, conv.across, conv.x) + " && j < end");
           sum.add(dot(f.writer, conv.dtype, element(x, {"n", conv.channel(), "row", "column"}),
                       x.layout.strides[3] * conv.across.stride, element(y, {"n", conv.filter(), "i", "j"}),
                       y.layout.strides[3], "end - j", conv.y[3]));
         });
         f.line("{} = sum;", element(w, {conv.filter(), "c", "r", "s"}));
       });
}

void write_max_pool_index(Function& f, const Instruction& op) {
  const PoolAttrs& pool = op.attrs.as<PoolAttrs>();
  const Pointer& x = f.input("x", op.inputs[0]);
  const Pointer& y = f.output("y", op.outputs[0]);
  const Shape& shape = y.layout.shape;
  const std::string_view type = type_name(x.layout.dtype);
  nest(f, {{"n", shape[0]}, {"c", shape[1]}, {"i", shape[2]}, {"j", shape[3]}}, [&] {
    f.line("long best = -1;");
    f.line("{} record = 0;", type);
    nest(f, {{"r", pool.window.height}, {"s", pool.window.width}}, [&] {
      f.line("if (!({})) continue;", find_pixel(f, {pool.stride.height, pool.padding.height},
                                                {pool.stride.width, pool.padding.width}, x.layout.shape));
      f.line("const {} value = {};", type, element(x, {"n", "c", "row", "column"}));
      f.block(fmt::format("if (best < 0 || value > record{})",
                          is_floating(x.layout.dtype) ? " || isnan(value)" : ""),
              [&] {
                f.line("best = {} + column;", times("row", x.layout.shape[3]));
                f.line("record = value;");
              });
    });
    f.line("{} = best;", element(y, {"n", "c", "i", "j"}));
  });
}

}  // namespace tachy::detail::c99
