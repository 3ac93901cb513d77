#include <algorithm>
#include <charconv>

#include <tachy/core/ops.h>
#include <tachy/core/safetensors.h>
#include <tachy/experiment/append_log.h>
#include <tachy/experiment/run/state.h>

namespace tachy::experiment {

using tachy::detail::refuse;

namespace {

constexpr std::string_view kFirstRow = ".first_row";

}  // namespace

AppendLog::AppendLog(int64_t first, const std::vector<Tensor>& parts) {
  if (first < 0 || parts.empty()) refuse("AppendLog needs a first row from 0, and at least one part");
  for (const Tensor& part : parts) append(parts_.empty() ? first : end(), part);
}

AppendLog::AppendLog(const NamedTensors& state, const std::string& name) {
  const std::string counter = name + std::string(kFirstRow);
  const int64_t first = state.contains(counter) ? detail::count_in(state, counter) : 0;
  const Tensor& start = detail::tensor_in(state, name);
  std::map<int64_t, Tensor> later;
  for (const auto& [rest, part] : under_prefix(name + "[", state)) {
    int64_t number = 0;
    const char* stop = std::from_chars(rest.data(), rest.data() + rest.size(), number).ptr;
    if (std::string_view(stop) == ":]") later[number] = part;
  }
  try {
    append(first, start);
    for (const auto& [number, part] : later) append(number, part);
  } catch (const InputError& error) {
    refuse("in the tensor '{}', {}", name, error.what());
  }
}

void AppendLog::append(int64_t first, const Tensor& part) {
  if (part.rank() == 0) refuse("the rows of a log need an axis");
  if (first > INT64_MAX / 2) refuse("there cannot be a row {}", first);
  if (!parts_.empty()) {
    Shape fitting = parts_.begin()->second.shape();
    fitting[0] = part.size(0);
    if (first != end()) refuse("row {} follows row {}", first, end() - 1);
    if (part.shape() != fitting || part.dtype() != dtype())
      refuse("the rows from {} on have another shape or type", first);
    if (part.size(0) == 0) return;
  }
  parts_[first] = part;
}

Shape AppendLog::shape() const {
  Shape whole = parts_.begin()->second.shape();
  whole[0] = end() - first();
  return whole;
}

NamedTensors AppendLog::named(const std::string& name) const {
  NamedTensors state{{name + std::string(kFirstRow), detail::integer_tensor(first())}};
  for (const auto& [number, part] : parts_)
    state[number == first() ? name : fmt::format("{}[{}:]", name, number)] = part;
  return state;
}

std::vector<Tensor> AppendLog::rows(int64_t first, int64_t end) const {
  if (first < this->first() || end < first || end > this->end())
    refuse("a log of the rows {} to {} lacks the rows {} to {}", this->first(), this->end(), first, end);
  std::vector<Tensor> views;
  auto part = std::prev(parts_.upper_bound(first));
  do {
    const auto& [number, tensor] = *part++;
    views.push_back(
        slice(tensor, 0, std::max(first, number) - number, std::min(end - number, tensor.size(0))));
  } while (part != parts_.end() && part->first < end);
  return views;
}

void AppendLog::copy_to(const Tensor& target, int64_t first) const {
  int64_t done = 0;
  for (const Tensor& part : rows(first, first + target.size(0))) {
    assign_all({{"rows", slice(target, 0, done, done + part.size(0))}}, {{"rows", part}});
    done += part.size(0);
  }
}

std::vector<std::string> AppendLog::names_in(const NamedTensors& state) {
  std::vector<std::string> names;
  for (const auto& [name, tensor] : state) {
    if (!name.ends_with(kFirstRow)) continue;
    std::string log = name.substr(0, name.size() - kFirstRow.size());
    if (state.contains(log)) names.push_back(std::move(log));
  }
  return names;
}

}  // namespace tachy::experiment
