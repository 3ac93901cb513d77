#include <fmt/ranges.h>

#include <unordered_set>

#include <tachy/core/autodiff.h>
#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/mapped_file.h>
#include <tachy/core/detail/shared_memory.h>
#include <tachy/core/ops.h>
#include <tachy/core/safetensors.h>

namespace tachy {

using detail::refuse;

void check_assignable(const NamedTensors& targets, const NamedTensors& source) {
  constexpr int kMaxShownOfKind = 4;
  std::vector<std::string> faults;
  int missing = 0, misshapen = 0, unexpected = 0;
  for (const auto& [name, target] : targets) {
    if (const auto found = source.find(name); found == source.end()) {
      if (missing++ < kMaxShownOfKind) faults.push_back(fmt::format("'{}' is missing", name));
    } else if (found->second.shape() != target.shape() && misshapen++ < kMaxShownOfKind) {
      faults.push_back(fmt::format("'{}' has shape {}, not {}", name, to_string(found->second.shape()),
                                   to_string(target.shape())));
    }
  }
  for (const auto& [name, tensor] : source) {
    if (!targets.contains(name) && unexpected++ < kMaxShownOfKind)
      faults.push_back(fmt::format("'{}' is unexpected", name));
  }
  const int64_t hidden = missing + misshapen + unexpected - std::ssize(faults);
  if (hidden > 0) faults.push_back(fmt::format("and {} more", hidden));
  if (!faults.empty()) refuse("the tensor {}", fmt::join(faults, "; "));
}

void assign_all(const NamedTensors& targets, const NamedTensors& source) {
  check_assignable(targets, source);
  // A value that lies in another target, as when two tensors are swapped, is copied before any write.
  std::unordered_set<const detail::Storage*> written;
  for (const auto& [name, target] : targets) written.insert(detail::impl_of(target).storage.get());
  NamedTensors values = source;
  for (auto& [name, value] : values) {
    const detail::Storage& storage = *detail::impl_of(value).storage;
    const auto overlaps = [&](const detail::Storage* target) { return may_overlap(*target, storage); };
    if (written.contains(&storage) || (storage.sharing && std::ranges::any_of(written, overlaps)))
      value = detach(clone(value));
  }
  for (const auto& [name, target] : targets) {
    const Tensor& value = values.at(name);
    if (detail::is_mapped(value) && value.is_contiguous() && target.is_contiguous()) {
      detail::for_each_chunk(value, [&, into = reshape(target, {-1})](int64_t begin, int64_t end) {
        slice(into, 0, begin, end).assign(slice(reshape(value, {-1}), 0, begin, end).to(into.device()));
      });
    } else {
      target.assign(value.to(target.device()));
    }
  }
}

NamedTensors snapshot(const NamedTensors& tensors) {
  NamedTensors copies;
  for (const auto& [name, tensor] : tensors) copies[name] = detach(clone(tensor));
  return copies;
}

NamedTensors with_prefix(const std::string& prefix, const NamedTensors& tensors) {
  NamedTensors result;
  for (const auto& [name, tensor] : tensors) result[prefix + name] = tensor;
  return result;
}

NamedTensors under_prefix(const std::string& prefix, const NamedTensors& tensors) {
  NamedTensors result;
  for (auto at = tensors.lower_bound(prefix); at != tensors.end() && at->first.starts_with(prefix); ++at)
    result[at->first.substr(prefix.size())] = at->second;
  return result;
}

}  // namespace tachy
