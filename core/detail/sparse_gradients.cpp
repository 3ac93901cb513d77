#include <algorithm>

#include <tachy/core/autodiff.h>
#include <tachy/core/detail/sparse_gradients.h>
#include <tachy/core/detail/write_history.h>
#include <tachy/core/ops.h>
#include <tachy/core/ops/schema.h>
#include <tachy/core/ops/views.h>

namespace tachy::detail {
namespace {

bool is_lookup(const OpDef& op) { return op.has(kReadsPart) && !op.has(kView); }

// view_regions and sum_regions are each other's gradient. They exist only in histories and have no kernel.

struct Regions {
  std::vector<Layout> layouts;
};

const std::vector<Layout>& regions_of(const GradContext& c) { return c.attrs().as<Regions>().layouts; }

Gradients view_regions_gradient(const GradContext& c) {
  GradientBuffer buffer(c.input_layout().shape, c.input_layout().dtype);
  for (size_t i = 0; i < regions_of(c).size(); ++i) buffer.add(regions_of(c)[i], c.grad(i));
  return {std::move(buffer).finish()};
}
const OpDef kViewRegions{"view_regions", kView, view_regions_gradient};

Gradients sum_regions_gradient(const GradContext& c) {
  const Tensor whole = c.grad().is_contiguous() ? c.grad() : clone(c.grad());
  std::vector<Layout> views = regions_of(c);
  for (Layout& view : views) {
    view.dtype = whole.dtype();
    view.offset += layout_of(whole).offset;
  }
  return apply_views(kViewRegions, whole, c.attrs(), views);
}
const OpDef kSumRegions{"sum_regions", 0, sum_regions_gradient};

}  // namespace

const void* gradient_key(const TensorImpl& impl) {
  return impl.node ? static_cast<const void*>(&impl.node->outputs[impl.output_index]) : &impl;
}

bool GradientBuffer::add_slice(const Layout& region, const Tensor& gradient) {
  if (region.numel() == 0 || region.numel() >= shape_.numel()) return false;
  for (int axis = 0; axis < shape_.rank(); ++axis) {
    Layout slice = Layout::dense(shape_, dtype_);
    const int64_t start = region.offset / slice.strides[axis];
    const int64_t size = slice.shape[axis] = region.numel() / (shape_.numel() / shape_[axis]);
    if ((!slices_.empty() && axis != axis_) || slice.numel() != region.numel() ||
        region.offset % slice.strides[axis] != 0 || start + size > shape_[axis]) {
      continue;
    }
    const std::optional<Layout> places = reshaped(slice, region.shape);
    if (!places || !same_places(*places, region)) continue;
    // Of the slices that start before this one ends, only the last can overlap it.
    const auto after = slices_.lower_bound(start + size);
    Tensor part = reshape(gradient.to(dtype_), slice.shape);
    if (after != slices_.begin()) {
      const auto& [last_start, last] = *std::prev(after);
      if (last_start == start && last.size(axis) == size) {
        part = last + part;
      } else if (last_start + last.size(axis) > start) {
        return false;
      }
    }
    axis_ = axis;
    slices_[start] = part;
    return true;
  }
  return false;
}

Tensor GradientBuffer::joined_slices() const {
  std::vector<Tensor> parts;
  int64_t end = 0;
  const auto pad_to = [&](int64_t start) {
    Shape gap = shape_;
    gap[axis_] = start - end;
    if (start > end) parts.push_back(broadcast_to(zeros({}, dtype_, slices_.begin()->second.device()), gap));
  };
  for (const auto& [start, part] : slices_) {
    pad_to(start);
    end = start + parts.emplace_back(part).size(axis_);
  }
  pad_to(shape_[axis_]);
  return concatenate(parts, axis_);
}

void GradientBuffer::add(Layout region, const Tensor& gradient) {
  region.dtype = dtype_;
  if (add_slice(region, gradient)) return;
  if (!sum_.defined()) sum_ = zeros(shape_, dtype_, gradient.device());
  regions_.push_back(region);
  gradients_.push_back(gradient.to(dtype_));
  const NoGrad no_history;
  const Tensor part = make_tensor(impl_of(sum_).storage, region);
  part.assign(part + gradient);
}

void GradientBuffer::add_lookup(const Layout& region, int axis, const Tensor& index, const Tensor& gradient) {
  std::vector<int64_t> key{axis, region.offset};
  for (const Shape* list : {&region.shape, &region.strides})
    key.insert(key.end(), list->begin(), list->end());
  Lookups& lookups = lookups_.try_emplace(std::move(key), Lookups{region, axis}).first->second;
  lookups.indices.push_back(index);
  lookups.gradients.push_back(gradient);
}

Tensor GradientBuffer::finish() && {
  for (const auto& entry : lookups_) {
    const auto& [region, axis, indices, gradients] = entry.second;
    Tensor scattered = scatter_add(zeros(region.shape, dtype_, gradients.front().device()), axis,
                                   concatenate(indices, axis), concatenate(gradients, axis));
    if (!sum_.defined() && lookups_.size() == 1 && region == Layout::dense(shape_, dtype_))
      return slices_.empty() ? scattered : scattered + joined_slices();
    add(region, scattered);
  }
  if (!sum_.defined()) return slices_.empty() ? Tensor() : joined_slices();
  // Reset the version counter: the writes that accumulated the sum are not overwrites.
  impl_of(sum_).storage->version = 0;
  note_history(kSumRegions, gradients_, Regions{std::move(regions_)}, {sum_});
  return slices_.empty() ? std::move(sum_) : sum_ + joined_slices();
}

void SparseGradients::plan(const Node& node, bool input_is_requested) {
  const TensorImpl& input = impl_of(node.inputs.front());
  const bool looks_up = is_lookup(*node.op);
  if (!looks_up && !node.op->has(kView)) return;

  const auto parent = uses_.find(input.node.get());
  const bool is_base = input_is_requested || parent == uses_.end() || is_lookup(*input.node->op);
  const Layout region = is_base ? Layout::dense(input.layout.shape, input.layout.dtype)
                                : parent->second.regions[input.output_index];
  std::vector<Layout> regions = view_layouts(node, region);
  if (!looks_up && regions.empty()) return;

  Base* base =
      is_base ? &bases_.try_emplace(gradient_key(input), Base{{region.shape, region.dtype}}).first->second
              : parent->second.base;
  if (is_base) base->is_version = input.node && is_write(*input.node) && input.layout.is_dense();
  if (node.op->has(kReadsPart)) ++base->parts;
  uses_.emplace(&node, Use{base, region, std::move(regions)});
}

bool SparseGradients::handles(const Node& node) const {
  const auto use = uses_.find(&node);
  return use != uses_.end() && use->second.base->parts > (use->second.base->is_version ? 0 : kMaxDenseParts);
}

void SparseGradients::accumulate(const Node& node, const GradContext& c, const std::vector<Tensor>& grads) {
  const Use& use = uses_.at(&node);
  Base& base = *use.base;
  if (is_lookup(*node.op))
    return base.buffer.add_lookup(use.source, axis_of(c.attrs()), scatter_index(c), c.grad());
  const auto add = [&](const Layout& region, const Tensor& gradient) {
    if (base.carried.defined() && base.is_version)
      base.carried = add_to_region(base.carried, region, gradient);
    else
      base.buffer.add(region, gradient);
  };
  // The pieces of a slice, such as the gates of one step, go in together, as that slice.
  if (node.op == &ops::split && std::ranges::all_of(grads, &Tensor::defined))
    return add(use.source, concatenate(grads, axis_of(c.attrs())));
  for (size_t i = 0; i < grads.size(); ++i) {
    if (grads[i].defined()) add(use.regions[i], grads[i]);
  }
}

void SparseGradients::carry(const Tensor& version, const Tensor& gradient) {
  Tensor& carried =
      bases_.try_emplace(gradient_key(impl_of(version)), Base{{version.shape(), version.dtype()}})
          .first->second.carried;
  carried = carried.defined() ? carried + gradient : gradient;
}

Tensor SparseGradients::finish(const void* key) {
  auto base = bases_.extract(key);
  if (!base) return {};
  Tensor sum = std::move(base.mapped().buffer).finish();
  const Tensor& carried = base.mapped().carried;
  if (!carried.defined()) return sum;
  return sum.defined() ? carried + sum : carried;
}

}  // namespace tachy::detail
