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
  return captured_impls_.contains(&impl) ||
         std::ranges::equal_range(argument_impls_, &impl).size() > positions_.count(position) ||
         comes_from_wrt(impl, arguments);
}

bool GradientBoundary::comes_from_wrt(const TensorImpl& impl, std::span<const Tensor> arguments) const {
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
    if (exempt_.contains(i) || !depends_on_wrt(arguments, i)) continue;
    refuse(
        "compile: tensor {} of the arguments comes from a tensor that the function differentiates against, "
        "and gradients stop at arguments; compute it inside the function, or detach() it",
        i + 1);
  }
  for (const Tensor& tensor : reached_) {
    if (!impl_of(tensor).storage->has_write_history) continue;
    if (!comes_from_wrt(impl_of(with_writes(tensor)), arguments)) continue;
    refuse(
        "compile: a captured tensor of shape {} was written with values that come from a tensor that the "
        "function differentiates against, and gradients stop at the function's edge; detach() those values",
        to_string(tensor.shape()));
  }
}

void GradientBoundary::label(std::span<const Tensor> results, std::span<const Tensor> arguments,
                             const StorageSet& captured) {
  if (results.empty()) return;
  std::vector<Tensor> copies;
  const std::shared_ptr<const StorageSet>& shared =
      result_sources_.find(latest_versions(arguments, copies), captured);
  for (const Tensor& result : results) {
    TensorImpl& impl = impl_of(result);
    impl.sources = shared;
    if (!captured_.empty() && impl.source_weight.expired())
      impl.source_weight = impl_of(captured_.front()).storage;
  }
}

void GradientBoundary::label_writes(std::span<const Tensor> arguments) {
  if (writes_.empty() || !history_enabled()) return;
  for (OuterWrite& write : writes_) {
    // No gradient can be taken against an argument that has no history and no other handle.
    for (const size_t i : write.from_arguments) {
      const std::shared_ptr<TensorImpl>& impl = TensorAccess::pointer(arguments[i]);
      if (impl->node || impl->sources || impl.use_count() > 1)
        written_from_.push_back(with_writes(arguments[i]));
    }
    if (written_from_.empty() && write.from_captured.empty()) continue;
    const bool has_history =
        std::ranges::any_of(written_from_, [](const Tensor& x) { return impl_of(x).node != nullptr; });
    const std::shared_ptr<const StorageSet>& sources = write.sources.find(written_from_, write.from_captured);
    written_from_.clear();
    note_compiled_write(write.target.defined() ? write.target : arguments[write.position], sources,
                        has_history);
  }
}

const std::shared_ptr<const StorageSet>& SourceFinder::find(std::span<const Tensor> arguments,
                                                            const StorageSet& captured) {
  const auto adds_none = [](const Tensor& argument) {
    const TensorImpl& impl = impl_of(argument);
    return !impl.node && !impl.is_parameter && !impl.sources;
  };
  if (latest_ && latest_->size() == captured.size() && std::ranges::all_of(arguments, adds_none))
    return latest_;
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
  if (!latest_ || *latest_ != found_) latest_ = std::make_shared<StorageSet>(found_);
  return latest_;
}

}  // namespace tachy::detail
