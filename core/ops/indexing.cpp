// NumPy's rules of indexing. Integers and slices make a view, and the tensors among the indices then become
// one vector of positions for take() or put().

#include <algorithm>
#include <limits>
#include <numeric>

#include <tachy/core/autodiff.h>
#include <tachy/core/compiler/recorder.h>
#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/parallel.h>
#include <tachy/core/detail/write_history.h>
#include <tachy/core/indexing.h>
#include <tachy/core/ops.h>
#include <tachy/core/ops/internal.h>

namespace tachy {

using namespace detail;

namespace {

/// A tensor among the indices, and the first axis that it indexes: of Selection::view, and of the original.
struct ArrayIndex {
  bool is_mask() const { return index.dtype() == DType::boolean; }

  Tensor index;
  int axis;
  int original_axis;
  /// Whether it is a new vector of entries that are in range and count from the front.
  bool is_checked = false;
};

/// A tensor after the indices that are not tensors.
struct Selection {
  /// A slice with a negative step is still in ascending order here, and its axis is in `reversed`.
  Tensor view;
  Shape reversed = {};
  std::vector<ArrayIndex> arrays = {};
  /// The axis of the result at which the common shape of the arrays begins.
  int position = 0;
};

[[noreturn]] void refuse_out_of_range(int64_t index, int axis, int64_t size) {
  refuse_index("index {} is out of range for axis {}, of size {}", index, axis, size);
}

int64_t from_front(int64_t index, int axis, int64_t size) {
  if (index < -size || index >= size) refuse_out_of_range(index, axis, size);
  return index < 0 ? index + size : index;
}

/// The number of axes that an Ellipsis stands for.
int unnamed_axes(const Shape& shape, const std::vector<TensorIndex>& indices) {
  int64_t named = 0;
  int64_t ellipses = 0;
  for (const TensorIndex& index : indices) {
    if (const auto* tensor = std::get_if<Tensor>(&index)) {
      if (is_floating(tensor->dtype()))
        refuse_index("an index must hold integers or bools, not {}", to_string(tensor->dtype()));
      named += tensor->dtype() == DType::boolean ? tensor->rank() : 1;
    } else if (std::holds_alternative<Ellipsis>(index)) {
      ++ellipses;
    } else if (!std::holds_alternative<NewAxis>(index)) {
      ++named;
    }
  }
  if (ellipses > 1) refuse_index("an index can have only one ellipsis");
  if (named > shape.rank()) refuse_index("too many indices: {} for shape {}", named, to_string(shape));
  return shape.rank() - static_cast<int>(named);
}

/// The entries that `range` selects along `axis`, in ascending order.
Tensor ascending_slice(Tensor x, int axis, const Slice& range) {
  if (range.step == 0) refuse("the step of a slice cannot be 0");
  if (range.step > 0) {
    constexpr int64_t kEnd = std::numeric_limits<int64_t>::max();
    const int64_t start = range.start.value_or(0);
    const int64_t stop = range.stop.value_or(kEnd);
    if (start == 0 && stop == kEnd && range.step == 1) return x;
    return slice(std::move(x), axis, start, stop, range.step);
  }
  const int64_t size = x.size(axis);
  const auto bounded = [&](int64_t end) {
    return std::clamp<int64_t>(end < 0 ? end + size : end, -1, size - 1);
  };
  const int64_t last = range.start ? bounded(*range.start) : size - 1;
  const int64_t before = range.stop ? bounded(*range.stop) : -1;
  if (last <= before) return slice(std::move(x), axis, 0, 0);
  const int64_t step = -std::max(range.step, -size);
  return slice(std::move(x), axis, last - (last - before - 1) / step * step, last + 1, step);
}

Selection select_basic(Tensor x, const std::vector<TensorIndex>& indices) {
  const Shape shape = x.shape();
  const int unnamed = unnamed_axes(shape, indices);
  Selection selection;
  Shape sizes;
  int axis = 0;
  const auto keep_axes = [&](int count) {
    while (count-- > 0) sizes.push_back(x.shape()[axis++]);
  };
  // The arrays' axes stay in place if the arrays and integers are adjacent, and otherwise come first.
  int groups = 0;
  bool is_in_group = false;
  for (const TensorIndex& index : indices) {
    const auto* integer = std::get_if<int64_t>(&index);
    const auto* tensor = std::get_if<Tensor>(&index);
    const bool was_in_group = std::exchange(is_in_group, integer != nullptr || tensor != nullptr);
    if (is_in_group && !was_in_group) selection.position = groups++ == 0 ? sizes.rank() : 0;

    if (integer != nullptr) {
      const int64_t entry = from_front(*integer, axis, shape[axis]);
      x = slice(std::move(x), axis++, entry, entry + 1);
    } else if (const auto* range = std::get_if<Slice>(&index)) {
      x = ascending_slice(std::move(x), axis, *range);
      if (range->step < 0) selection.reversed.push_back(sizes.rank());
      keep_axes(1);
    } else if (tensor == nullptr) {
      std::holds_alternative<NewAxis>(index) ? sizes.push_back(1) : keep_axes(unnamed);
    } else if (tensor->dtype() != DType::boolean) {
      selection.arrays.push_back({tensor->to(DType::int64), sizes.rank(), axis});
      keep_axes(1);
    } else if (tensor->rank() == 0) {  // it adds an axis, and masks that
      selection.arrays.push_back({reshape(*tensor, {1}), sizes.rank(), axis});
      sizes.push_back(1);
    } else {
      const auto matches = [](int64_t own, int64_t size) { return own == size || own == 0; };  // as in NumPy
      if (!std::equal(tensor->shape().begin(), tensor->shape().end(), shape.begin() + axis, matches)) {
        refuse_index("a mask of shape {} does not match shape {} from axis {} on", to_string(tensor->shape()),
                     to_string(shape), axis);
      }
      selection.arrays.push_back({*tensor, sizes.rank(), axis});
      keep_axes(tensor->rank());
    }
  }
  keep_axes(shape.rank() - axis);
  selection.view = reshape(std::move(x), sizes);
  return selection;
}

Tensor flip_axes(Tensor x, const Shape& axes) {
  for (const int64_t axis : axes) x = flip(x, static_cast<int>(axis));
  return x;
}

/// Makes a vector of a mask that is the only array, if the axes that it covers can be merged without a copy.
Selection with_flat_mask(Selection selection) {
  ArrayIndex& mask = selection.arrays.front();
  const int rank = mask.index.rank();
  if (selection.arrays.size() > 1 || !mask.is_mask() || rank == 1 || mask.index.numel() == 0)
    return selection;
  Shape merged = selection.view.shape();
  for (int i = 1; i < rank; ++i) merged.erase(mask.axis);
  merged[mask.axis] = mask.index.numel();
  if (!reshaped(layout_of(selection.view), merged)) return selection;
  selection.view = reshape(std::move(selection.view), merged);
  mask.index = flatten(mask.index);
  for (int i = 0; i < selection.reversed.rank(); ++i) {
    if (selection.reversed[i] > mask.axis) selection.reversed[i] -= rank - 1;
  }
  return selection;
}

/// The positions of the true entries in the flattened mask, on the CPU.
Tensor true_entries(const Tensor& mask) {
  constexpr int64_t kBlock = 1 << 16;
  const int64_t size = mask.numel();
  if (size == 0) return zeros({0}, DType::int64);
  const Tensor dense = (mask.is_contiguous() ? mask : clone(mask)).to(Device());
  const auto* const flags = static_cast<const uint8_t*>(address_of(dense));
  const int64_t blocks = (size + kBlock - 1) / kBlock;
  std::vector<int64_t> starts(blocks + 1);
  run_on_workers(blocks, [&](int64_t i) {
    starts[i + 1] =
        std::count_if(flags + i * kBlock, flags + std::min(size, (i + 1) * kBlock), std::identity());
  });
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  Tensor result = allocate_tensor({starts.back()}, DType::int64);
  auto* const entries = static_cast<int64_t*>(address_of(result));
  run_on_workers(blocks, [&](int64_t i) {
    // Each position is written, and the next overwrites it unless it was true. A branch would be
    // mispredicted.
    const int64_t end = std::min(size, (i + 1) * kBlock);
    const int64_t last = starts[i + 1];
    for (int64_t at = i * kBlock, next = starts[i]; at < end && next < last; next += flags[at++] != 0 ? 1 : 0)
      entries[next] = at;
  });
  return result;
}

/// The arrays, with each mask replaced by the coordinates of its true entries.
std::vector<ArrayIndex> without_masks(const std::vector<ArrayIndex>& arrays) {
  std::vector<ArrayIndex> integers;
  for (const ArrayIndex& array : arrays) {
    if (!array.is_mask()) {
      integers.push_back(array);
      continue;
    }
    if (Recorder::current() != nullptr && array.index.numel() > 0) {
      refuse(
          "compile: the number of entries that a bool mask selects depends on its values, and a compiled "
          "function has fixed shapes; use where(mask, a, b), or integer indices");
    }
    const Tensor found = true_entries(array.index);
    for (int i = 0; i < array.index.rank(); ++i) {
      const AroundAxis around(array.index.shape(), i);
      const Tensor rows = around.inner > 1 ? floor_divide(found, around.inner) : found;
      integers.push_back(
          {i > 0 ? remainder(rows, around.size) : rows, array.axis + i, array.original_axis + i, true});
    }
  }
  return integers;
}

/// What the arrays of a Selection pick from its view.
class ArraySelection {
 public:
  explicit ArraySelection(const Selection& selection)
      : arrays_(without_masks(selection.arrays)), axis_(selection.position), view_(selection.view) {
    for (const ArrayIndex& array : arrays_) {
      const std::optional<Shape> both = common_shape(index_shape_, array.index.shape());
      if (!both) {
        refuse_index("the shapes of the indices do not broadcast: {} and {}", to_string(index_shape_),
                     to_string(array.index.shape()));
      }
      index_shape_ = *both;
    }
    check_shape("indexing", index_shape_);
    Shape order;
    for (int axis = 0; axis < view_.rank(); ++axis) {
      if (std::ranges::count(arrays_, axis, &ArrayIndex::axis) > 0) continue;
      if (std::ranges::count(selection.reversed, axis) > 0)
        reversed_.push_back(order.rank() + (order.rank() < axis_ ? 0 : index_shape_.rank()));
      order.push_back(axis);
    }
    for (int i = 0; i < count(); ++i) order.insert(axis_ + i, arrays_[i].axis);
    if (!std::ranges::is_sorted(order)) view_ = permute(std::move(view_), order);
  }

  Shape result_shape() const { return replaced(view_.shape(), index_shape_); }

  Tensor read() const {
    const Layout indexed = Layout::dense(sizes(), DType::int64);
    const Tensor index = positions(indexed.strides);
    const Shape merged = replaced(view_.shape(), {indexed.numel()});
    if (reshaped(layout_of(view_), merged))
      return flip_axes(reshape(take(reshape(view_, merged), index, axis_), result_shape()), reversed_);
    // Merging the axes would copy the whole tensor, so the entries are read by their offsets in memory.
    const Place place = this->place();
    const Tensor taken = detach(take(make_tensor(impl_of(view_).storage, place.region), place.index, axis_));
    note_history(kStridedTake, {view_, index}, AxisAttrs{axis_}, {taken});
    return flip_axes(reshape(taken, result_shape()), reversed_);
  }

  /// `values`, which have result_shape(), in the shape and order of place().
  Tensor arranged(const Tensor& values) const {
    return reshape(flip_axes(values, reversed_), replaced(view_.shape(), {index_shape_.numel()}));
  }

  /// The indexed axes become one, which steps through all the memory that they span.
  Place place() const {
    Layout region = layout_of(view_);
    Shape steps = sizes();
    int64_t stride = 0;
    for (int i = 0; i < count(); ++i) {
      steps[i] = size(i) > 1 ? region.strides[axis_ + i] : 0;
      stride = std::gcd(stride, steps[i]);
    }
    int64_t span = 1;
    for (int i = 0; i < count() && stride > 0; ++i) span += (size(i) - 1) * (steps[i] /= stride);
    region.shape = replaced(region.shape, {span});
    region.strides = replaced(region.strides, {stride});
    return {region, axis_, positions(steps)};
  }

 private:
  /// That of take() from a copy whose indexed axes are merged.
  static Gradients strided_take_gradient(const GradContext& c) {
    const int axis = axis_of(c.attrs());
    const Tensor g = c.grad();
    if (g.numel() == 0) return {};
    Shape merged = g.shape();
    merged[axis] = -1;
    const Tensor empty = reshape(zeros(c.input_layout().shape, g.dtype(), g.device()), merged);
    return {reshape(scatter_add(empty, axis, index_of_each(c.input(1), axis, g.shape()), g),
                    c.input_layout().shape)};
  }
  static constexpr OpDef kStridedTake{"get_item", kGradientIgnoresSource, strided_take_gradient};

  int count() const { return static_cast<int>(arrays_.size()); }
  int64_t size(int i) const { return view_.shape()[axis_ + i]; }
  Shape sizes() const {
    Shape indexed;
    for (int i = 0; i < count(); ++i) indexed.push_back(size(i));
    return indexed;
  }

  /// A list with an entry for each axis of the view, with `middle` in place of those of the indexed axes.
  Shape replaced(Shape list, const Shape& middle) const {
    for (int i = 0; i < count(); ++i) list.erase(axis_);
    for (int i = 0; i < middle.rank(); ++i) list.insert(axis_ + i, middle[i]);
    return list;
  }

  /// A new vector: the sum of each array, counted from the front, times its step.
  Tensor positions(const Shape& steps) const {
    if (count() == 1 && arrays_.front().is_checked) return arrays_.front().index;
    const auto is_on_gpu = [](const ArrayIndex& array) { return is_gpu(array.index.device()); };
    if (Recorder::current() != nullptr || std::ranges::any_of(arrays_, is_on_gpu))
      return flatten(positions_by_ops(steps));
    Tensor result = zeros({index_shape_.numel()}, DType::int64);
    auto* const sums = static_cast<int64_t*>(address_of(result));
    for (int i = 0; i < count(); ++i) {
      const std::vector entries = broadcast_to(arrays_[i].index, index_shape_).to_vector<int64_t>();
      const int64_t limit = size(i);
      for (size_t k = 0; k < entries.size(); ++k)
        sums[k] += from_front(entries[k], arrays_[i].original_axis, limit) * steps[i];
    }
    return result;
  }

  /// A position is out of range if any of its indices is, so the kernel that gets it throws.
  Tensor positions_by_ops(const Shape& steps) const {
    Tensor total;
    Tensor is_valid;
    for (int i = 0; i < count(); ++i) {
      const Tensor& given = arrays_[i].index;
      if (size(i) == 0 && index_shape_.numel() > 0)
        refuse_index("every index is out of range for axis {}, of size 0", arrays_[i].original_axis);
      Tensor index = where(given < 0 && given >= -size(i), given + size(i), given);
      if (count() == 1) return index;
      // This lookup reports a bad index with the size of its own axis. A GPU then goes on, with false.
      const Tensor fits = take(broadcast_to(ones({}, DType::boolean, index.device()), {size(i)}), index);
      total = i == 0 ? index * steps[i] : total + index * steps[i];
      is_valid = i == 0 ? fits : is_valid && fits;
    }
    return where(is_valid, total, -1);
  }

  std::vector<ArrayIndex> arrays_;
  /// The indexed axes of `view_` are adjacent, and begin at `axis_`.
  int axis_;
  Tensor view_;
  Shape index_shape_;
  /// The axes of the result whose slices have a negative step.
  Shape reversed_;
};

/// As in NumPy, the values of an assignment may have extra leading axes of size 1.
Tensor with_rank(Tensor values, int rank) {
  Shape shape = values.shape();
  while (shape.rank() > rank && shape[0] == 1) shape.erase(0);
  while (shape.rank() < rank) shape.insert(0, 1);
  return reshape(std::move(values), shape);
}

Tensor broadcast_values(const Tensor& values, const Shape& shape) {
  Tensor fitted = with_rank(values, shape.rank());
  if (common_shape(fitted.shape(), shape) != shape)
    refuse("set_item: values of shape {} do not broadcast to {}", to_string(values.shape()),
           to_string(shape));
  return broadcast_to(std::move(fitted), shape);
}

/// The view after a write through its only array, a mask, by where(). Undefined if the values differ among
/// the entries of the mask, or if eager code can skip whole rows by writing only the selected ones.
Tensor masked_view(const Selection& selection, const Tensor& given) {
  const Tensor& view = selection.view;
  const ArrayIndex& mask = selection.arrays.front();
  if (selection.arrays.size() > 1 || !mask.is_mask() || mask.index.numel() == 0) return {};
  if (Recorder::current() == nullptr && mask.index.numel() < view.numel()) return {};
  const int rank = view.rank() - mask.index.rank() + 1;
  const Tensor values = with_rank(given, rank);
  Shape shape = values.shape();
  if (shape.rank() != rank || shape[selection.position] != 1) return {};
  shape.erase(selection.position);
  for (int i = 0; i < mask.index.rank(); ++i) shape.insert(mask.axis, 1);
  Shape mask_shape = mask.index.shape();
  while (mask_shape.rank() < view.rank() - mask.axis) mask_shape.push_back(1);
  return where(reshape(mask.index, mask_shape),
               flip_axes(broadcast_values(reshape(values, shape), view.shape()), selection.reversed), view);
}

}  // namespace

Tensor get_item(Tensor x, const std::vector<TensorIndex>& indices) {
  Selection selection = select_basic(std::move(x), indices);
  if (!selection.arrays.empty()) return ArraySelection(with_flat_mask(std::move(selection))).read();
  return flip_axes(std::move(selection.view), selection.reversed);
}

void set_item(Tensor x, const std::vector<TensorIndex>& indices, const Operand& values) {
  check_write_is_kept("set_item", x);
  std::optional<NoGrad> no_history;
  if (!write_needs_history(x, values)) no_history.emplace();
  const Selection selection = select_basic(x, indices);
  const Layout& view = layout_of(selection.view);
  if (view.numel() > 0 && view.is_broadcast())
    refuse("set_item: the target is a broadcast view; clone() it first");
  Tensor source = as_tensor(values, x.dtype(), x.device());
  if (Recorder::current() == nullptr) source = source.to(x.device());

  if (selection.arrays.empty())
    return write_to(x, {view}, flip_axes(broadcast_values(source, view.shape), selection.reversed));
  if (const Tensor masked = masked_view(selection, source); masked.defined())
    return write_to(x, {view}, masked);
  const ArraySelection picked(with_flat_mask(selection));
  source = picked.arranged(broadcast_values(source, picked.result_shape()));
  write_to(x, picked.place(), source);
}

Tensor index_put(const Tensor& x, const std::vector<TensorIndex>& indices, const Operand& values) {
  const Tensor copy = clone(x);
  set_item(copy, indices, values);
  return with_writes(copy);
}

}  // namespace tachy
