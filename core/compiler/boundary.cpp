#include <algorithm>
#include <utility>

#include <tachy/core/compiler/boundary.h>
#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/history.h>
#include <tachy/core/detail/write_history.h>

namespace tachy::detail {
namespace {

/// The tensors with the writes to them in their histories. If none has any, `copies` stays empty.
std::span<const Tensor> latest_versions(std::span<const Tensor> tensors, std::vector<Tensor>& copies) {
  const auto is_written = [](const Tensor& x) { return impl_of(x).storage->has_write_history; };
  if (std::ranges::none_of(tensors, is_written)) return tensors;
  return copies = map_to_vector(tensors, with_writes);
}

}  // namespace

void GradientBoundary::add_captured(const Tensor& tensor) {
  if (captured_impls_.insert(&impl_of(tensor)).second) captured_.push_back(tensor);
}

bool GradientBoundary::depends_on_wrt(std::span<const Tensor> arguments, size_t position) const {
  const TensorImpl& impl = impl_of(arguments[position]);
  if (!is_floating(impl.layout.dtype) || (!impl.node && !impl.sources && impl.weight_number == 0))
    return false;
  if (captured_impls_.contains(&impl) ||
      std::ranges::equal_range(argument_impls_, &impl).size() > positions_.count(position)) {
    return true;
  }
  const std::shared_ptr<const Ancestry> ancestry = impl.node ? ancestry_of(*impl.node) : nullptr;
  const auto is_older = [&](const Tensor& wrt) {
    return impl_of(wrt).sequence_number < impl.sequence_number;
  };
  const auto is_ancestor = [&](const Tensor& wrt) { return is_older(wrt) && ancestry->has(wrt); };
  const auto is_source = [&](const Tensor& wrt) {
    return is_older(wrt) &&
           ((impl.sources && std::ranges::binary_search(*impl.sources, impl_of(wrt).storage.get())) ||
            (ancestry && ancestry->has_result_of(wrt)));
  };
  if ((ancestry || impl.sources) && std::ranges::any_of(captured_, is_source)) return true;
  return ancestry && (std::ranges::any_of(captured_, is_ancestor) ||
                      std::ranges::any_of(positions_, [&](size_t i) { return is_ancestor(arguments[i]); }));
}

void GradientBoundary::check(std::span<const Tensor> arguments, const StorageSet& captured) {
  if (captured_.empty() && positions_.empty()) return;
  std::vector<Tensor> copies;
  arguments = latest_versions(arguments, copies);
  argument_impls_.clear();
  for (const size_t i : positions_) {
    mark_weight(arguments[i]);
    argument_impls_.push_back(&impl_of(arguments[i]));
    if (!std::ranges::binary_search(captured, impl_of(arguments[i]).storage.get())) continue;
    refuse(
        "compile: the function differentiates against tensor {} of its arguments, but also reaches that "
        "tensor by itself; differentiate against the captured one, and do not pass it",
        i + 1);
  }
  std::ranges::sort(argument_impls_);
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (!depends_on_wrt(arguments, i)) continue;
    refuse(
        "compile: tensor {} of the arguments comes from a tensor that the function differentiates against, "
        "and gradients stop at arguments; compute it inside the function, or detach() it",
        i + 1);
  }
}

void GradientBoundary::label(std::span<const Tensor> results, std::span<const Tensor> arguments,
                             const StorageSet& captured) {
  if (results.empty()) return;
  std::vector<Tensor> copies;
  const std::shared_ptr<const StorageSet>& shared = sources(latest_versions(arguments, copies), captured);
  for (const Tensor& result : results) {
    TensorImpl& impl = impl_of(result);
    impl.sources = shared;
    if (!captured_.empty() && impl.source_weight.expired())
      impl.source_weight = impl_of(captured_.front()).storage;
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
  const StorageSet* previous = nullptr;  // the results of one call share their set
  for (const Tensor& argument : arguments) {
    const TensorImpl& impl = impl_of(argument);
    if (!is_floating(impl.layout.dtype)) continue;
    if (impl.is_parameter) found_.push_back(impl.storage.get());
    if (impl.sources && std::exchange(previous, impl.sources.get()) != impl.sources.get())
      found_.insert(found_.end(), impl.sources->begin(), impl.sources->end());
    const std::shared_ptr<const Ancestry> ancestry = impl.node ? ancestry_of(*impl.node) : nullptr;
    if (!ancestry) continue;
    if (ancestry->sources) found_.insert(found_.end(), ancestry->sources->begin(), ancestry->sources->end());
    for (const Ancestry* level = ancestry.get(); level != nullptr; level = level->rest.get()) {
      for (const Ancestry::Weight& each : level->weights) {
        if (const auto weight = each.lock(); weight && weight->is_parameter)
          found_.push_back(weight->storage.get());
      }
    }
  }
  if (found_.size() > captured.size()) {
    std::ranges::sort(found_);
    found_.erase(std::unique(found_.begin(), found_.end()), found_.end());
  }
  if (!sources_ || *sources_ != found_) sources_ = std::make_shared<StorageSet>(found_);
  return sources_;
}

}  // namespace tachy::detail
