#include <algorithm>
#include <limits>

#include <tachy/core/compiler/boundary.h>
#include <tachy/core/detail/fail.h>

namespace tachy::detail {
namespace {

const TensorImpl* address(const std::shared_ptr<TensorImpl>& impl) { return impl.get(); }

}  // namespace

template <class Visit>
void GradientBoundary::walk(const Tensor& tensor, uint64_t oldest, const Visit& visit) {
  const uint64_t id = tick();
  pending_.assign(1, &impl_of(tensor));
  // The limit keeps a call quick when a loop passes in a value whose history grows without end.
  for (int visits = 0; visits < 1000 && !pending_.empty(); ++visits) {
    const TensorImpl& impl = *pending_.back();
    pending_.pop_back();
    if (!is_floating(impl.layout.dtype)) continue;
    visit(impl);
    if (impl.birth <= oldest || !impl.node || impl.node->last_walk.exchange(id) == id) continue;
    for (const Tensor& input : impl.node->inputs) pending_.push_back(&impl_of(input));
  }
}

void GradientBoundary::add_captured(const Tensor& tensor) {
  captured_.insert(std::ranges::lower_bound(captured_, &impl_of(tensor), {}, address),
                   TensorAccess::pointer(tensor));
}

bool GradientBoundary::is_wanted(const TensorImpl& impl, std::span<const Tensor> arguments,
                                 size_t except) const {
  if (std::ranges::binary_search(captured_, &impl, {}, address)) return true;
  if (std::ranges::any_of(positions_,
                          [&](size_t i) { return i != except && &impl_of(arguments[i]) == &impl; }))
    return true;
  return impl.sources && std::ranges::any_of(captured_, [&](const auto& wanted) {
           return std::ranges::binary_search(*impl.sources, wanted->storage.get());
         });
}

void GradientBoundary::check(std::span<const Tensor> arguments, const StorageSet& captured) {
  if (arguments.empty() || (captured_.empty() && positions_.empty())) return;
  uint64_t oldest = std::numeric_limits<uint64_t>::max();
  for (const auto& impl : captured_) oldest = std::min(oldest, impl->birth);
  for (const size_t i : positions_) {
    const TensorImpl& impl = impl_of(arguments[i]);
    oldest = std::min(oldest, impl.birth);
    if (!std::ranges::binary_search(captured, impl.storage.get())) continue;
    refuse(
        "compile: the function differentiates against tensor {} of its arguments, but also reaches that "
        "tensor by "
        "itself; differentiate against the captured one, and do not pass it",
        i + 1);
  }
  for (size_t i = 0; i < arguments.size(); ++i) {
    walk(arguments[i], oldest, [&](const TensorImpl& impl) {
      if (!is_wanted(impl, arguments, i)) return;
      refuse(
          "compile: tensor {} of the arguments comes from a tensor that the function differentiates against, "
          "and "
          "gradients stop at arguments; compute it inside the function, or detach() it",
          i + 1);
    });
  }
}

const std::shared_ptr<const StorageSet>& GradientBoundary::sources(std::span<const Tensor> arguments,
                                                                   const StorageSet& captured) {
  const auto adds_none = [](const Tensor& argument) {
    const TensorImpl& impl = impl_of(argument);
    return !impl.node && !impl.is_parameter && !impl.sources;
  };
  if (sources_ && sources_->size() == captured.size() && std::ranges::all_of(arguments, adds_none))
    return sources_;
  found_ = captured;
  for (const Tensor& argument : arguments) {
    walk(argument, 0, [&](const TensorImpl& impl) {
      if (impl.is_parameter) found_.push_back(impl.storage.get());
      if (impl.sources) found_.insert(found_.end(), impl.sources->begin(), impl.sources->end());
    });
  }
  if (found_.size() > captured.size()) {
    std::ranges::sort(found_);
    found_.erase(std::unique(found_.begin(), found_.end()), found_.end());
  }
  if (!sources_ || *sources_ != found_) sources_ = std::make_shared<StorageSet>(found_);
  return sources_;
}

}  // namespace tachy::detail
