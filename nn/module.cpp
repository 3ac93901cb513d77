#include <algorithm>
#include <iterator>
#include <unordered_map>
#include <unordered_set>

#include <tachy/core/autodiff.h>
#include <tachy/core/compile.h>
#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/history.h>
#include <tachy/core/ops.h>
#include <tachy/core/safetensors.h>
#include <tachy/nn/module.h>

namespace tachy::nn {

using detail::impl_of;
using detail::refuse;

namespace {

constexpr const char* kMadeOnce = "a module or a parameter would be made only once; make it outside";

}  // namespace

/// What a module has registered. It is shared, so that a parent still reaches a child that has been moved.
struct Module::Parts {
  struct Entry {
    std::string name;
    Tensor tensor;
    bool trained;
    std::shared_ptr<Parts> child;
  };

  /// Takes a chain of sub-modules apart in a loop, since recursion could overflow the stack.
  ~Parts() {
    by_name.clear();
    while (!entries.empty()) {
      const std::shared_ptr<Parts> child = std::move(entries.back().child);
      entries.pop_back();
      if (child.use_count() != 1) continue;
      std::ranges::move(child->entries, std::back_inserter(entries));
      child->entries.clear();
    }
  }

  /// Whether an entry has this name, or a sub-module's entry this dotted path.
  bool has(const std::string& path) const {
    for (size_t dot = path.find('.'); dot != std::string::npos; dot = path.find('.', dot + 1)) {
      const auto found = by_name.find(path.substr(0, dot));
      if (found != by_name.end() && found->second && found->second->has(path.substr(dot + 1))) return true;
    }
    return by_name.contains(path);
  }

  void add(const Entry& entry) {
    if (entry.name.empty() || has(entry.name)) {
      refuse("a module's parameters, buffers and sub-modules need unique names, but '{}' is empty or taken",
             entry.name);
    }
    by_name[entry.name] = entries.emplace_back(entry).child;
    // Layers without random weights, such as batch norm, are made on the CPU, and must follow the others.
    const std::vector<Entry> added = entry.child ? entry.child->tensors() : std::vector{entry};
    if (added.empty()) return;
    const bool was_on_gpu = first_tensor.defined() && is_gpu(first_tensor.device());
    const Device device = (was_on_gpu ? first_tensor : added.front().tensor).device();
    if (!first_tensor.defined()) first_tensor = added.front().tensor;
    if (!is_gpu(device)) return;
    for (const Entry& x : was_on_gpu ? added : tensors()) {
      if (!is_gpu(x.tensor.device())) detail::move_tensor(x.tensor, detach(x.tensor).to(device));
    }
  }

  Tensor add_tensor(const std::string& name, const Tensor& value, bool trained) {
    forbid_in_compile(kMadeOnce);
    Tensor tensor = impl_of(value).is_parameter ? value : make_buffer(value);
    if (trained) detail::mark_weight(tensor);
    add({name, tensor, trained, nullptr});
    return tensor;
  }

  bool contains(const Parts& other) const {
    return this == &other ||
           std::ranges::any_of(entries, [&](const Entry& x) { return x.child && x.child->contains(other); });
  }

  /// The parameters and buffers of this module and its sub-modules, named by their dotted paths.
  std::vector<Entry> tensors(const std::string& prefix = "") const {
    std::vector<Entry> all;
    for (const auto& [name, tensor, trained, child] : entries) {
      if (child)
        std::ranges::move(child->tensors(prefix + name + "."), std::back_inserter(all));
      else
        all.push_back({prefix + name, tensor, trained, nullptr});
    }
    return all;
  }

  void set(Switch Parts::*mode, bool on) const {
    (this->*mode).set(on);
    for (const Entry& entry : entries) {
      if (entry.child) entry.child->set(mode, on);
    }
  }

  std::vector<Entry> entries;
  /// The child of each entry, which is null for a tensor.
  std::unordered_map<std::string, std::shared_ptr<Parts>> by_name;
  /// Stands for the device of all the tensors, so that adding one need not visit the others.
  Tensor first_tensor;
  Switch training{true};
  Switch synchronized{false};
};

Module::Module() : parts_(std::make_shared<Parts>()) {}

Module::Parts& Module::parts() const {
  if (!parts_) refuse("a module was used after it was moved from; keep the one that add_module() returns");
  return *parts_;
}

std::vector<Tensor> Module::parameters() const {
  std::vector<Tensor> tensors;
  std::unordered_set<const void*> seen;
  for (const Parts::Entry& entry : parts().tensors()) {
    if (entry.trained && seen.insert(&impl_of(entry.tensor)).second) tensors.push_back(entry.tensor);
  }
  return tensors;
}

NamedTensors Module::named_parameters() const {
  NamedTensors tensors;
  for (const Parts::Entry& entry : parts().tensors()) {
    if (entry.trained) tensors[entry.name] = entry.tensor;
  }
  return tensors;
}

NamedTensors Module::state() const {
  NamedTensors tensors;
  for (const Parts::Entry& entry : parts().tensors()) tensors[entry.name] = entry.tensor;
  return tensors;
}

void Module::load_state(const NamedTensors& values) const {
  NamedTensors targets = state();
  std::erase_if(targets, [&](const auto& entry) {
    const auto& [name, tensor] = entry;
    const bool is_generator = (name == "rng" || name.ends_with(".rng")) && tensor.dtype() == DType::int64;
    return is_generator && !values.contains(name);
  });
  assign_all(targets, values);
}

int64_t Module::parameter_count() const {
  int64_t count = 0;
  for (const Tensor& parameter : parameters()) count += parameter.numel();
  return count;
}

void Module::train(bool on) const { parts().set(&Parts::training, on); }

bool Module::training() const { return parts().training.on(); }

void Module::synchronize_batch_norm(bool on) const { parts().set(&Parts::synchronized, on); }

bool Module::synchronizes_batch_norm() const { return parts().synchronized.on(); }

void Module::to(DType dtype) const {
  if (!is_floating(dtype)) refuse("Module::to: needs a floating-point type, not {}", to_string(dtype));
  for (const auto& [name, tensor] : state()) {
    if (is_floating(tensor.dtype())) detail::move_tensor(tensor, detach(tensor).to(dtype));
  }
}

void Module::to(Device device) const {
  for (const auto& [name, tensor] : state()) detail::move_tensor(tensor, detach(tensor).to(device));
}

Tensor Module::add_parameter(const std::string& name, const Tensor& value) {
  if (!is_floating(value.dtype()))
    refuse("the parameter '{}' must be floating-point, not {}", name, to_string(value.dtype()));
  return parts().add_tensor(name, value, true);
}

Tensor Module::add_buffer(const std::string& name, const Tensor& value) {
  return parts().add_tensor(name, value, false);
}

std::vector<Module::Member> Module::tensors() const {
  std::vector<Member> all;
  for (Parts::Entry& entry : parts().tensors())
    all.push_back({std::move(entry.name), std::move(entry.tensor), entry.trained});
  return all;
}

void Module::add_member(const Member& member) {
  if (member.child == nullptr) return parts().add({member.name, member.tensor, member.trained, nullptr});
  if (member.child->parts().contains(parts())) refuse("the sub-module '{}' contains its parent", member.name);
  parts().add({member.name, {}, false, member.child->parts_});
}

void Module::set_members(const std::vector<Member>& members) {
  const auto is_same = [](const Parts::Entry& entry, const Member& member) {
    if (entry.name != member.name) return false;
    if (member.child != nullptr) return entry.child == member.child->parts_;
    return !entry.child && &impl_of(entry.tensor) == &impl_of(member.tensor) &&
           entry.trained == member.trained;
  };
  if (std::ranges::equal(parts().entries, members, is_same)) return;
  parts().entries.clear();
  parts().by_name.clear();
  parts().first_tensor = {};
  for (const Member& member : members) add_member(member);
}

Tensor make_buffer(const Tensor& value) {
  forbid_in_compile(kMadeOnce);
  Tensor tensor = detach(clone(value));
  impl_of(tensor).is_parameter = true;
  return tensor;
}

Tensor make_parameter(const Tensor& value) {
  if (!is_floating(value.dtype()))
    refuse("a parameter must be floating-point, not {}", to_string(value.dtype()));
  Tensor tensor = make_buffer(value);
  detail::mark_weight(tensor);
  return tensor;
}

InMode::InMode(const Module& module, bool training) : before_{{module.parts_, module.training()}} {
  for (size_t i = 0; i < before_.size(); ++i) {  // NOLINT(modernize-loop-convert): it grows
    for (const Module::Parts::Entry& entry : before_[i].first->entries) {
      if (entry.child) before_.emplace_back(entry.child, entry.child->training.on());
    }
  }
  module.train(training);
}

InMode::~InMode() {
  for (const auto& [parts, training] : before_) parts->training.set(training);
}

}  // namespace tachy::nn
