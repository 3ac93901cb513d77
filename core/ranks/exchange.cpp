// Broadcasts and all-gathers of texts, files and errors.

#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>
#include <sstream>

#include <tachy/core/autodiff.h>
#include <tachy/core/compile.h>
#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/ranks.h>
#include <tachy/core/detail/tensor_impl.h>
#include <tachy/core/ops.h>

namespace tachy {

using namespace detail;

namespace {

template <class T>
T broadcast_value(T value) {
  transport()->broadcast(&value, sizeof value);
  return value;
}

/// A CPU copy of rank 0's tensor, which must have the shape and type of `own`.
Tensor broadcast_tensor(const Tensor& own) {
  Tensor host = detach(clone(own)).to(Device());
  if (host.numel() > 0) transport()->broadcast(address_of(host), host.numel() * size_of(host.dtype()));
  return host;
}

/// Concatenates the ranks' strings or vectors, and sets `sizes` to the length of each.
template <class List>
List all_gather_lists(const List& own, std::vector<int64_t>& sizes) {
  sizes.assign(rank_count(), std::ssize(own));
  if (rank_count() == 1) return own;
  all_gather_rows(sizes.data(), rank_count(), sizeof(int64_t));
  List all(std::reduce(sizes.begin(), sizes.end()), 0);
  std::ranges::copy(own, all.begin() + std::reduce(sizes.begin(), sizes.begin() + this_rank()));
  transport()->all_gather(all.data(), sizes, sizeof all[0]);
  return all;
}

}  // namespace

void detail::all_gather_rows(void* data, int64_t total, size_t row_bytes) {
  if (rank_count() == 1) return;
  thread_local std::vector<int64_t> counts;
  counts.resize(rank_count());
  for (int rank = 0; rank < rank_count(); ++rank) counts[rank] = partition_rows(total, rank).count;
  transport()->all_gather(data, counts, row_bytes);
}

std::vector<std::string> detail::all_gather_texts(const std::string& own) {
  std::vector<int64_t> sizes;
  const std::string all = all_gather_lists(own, sizes);
  std::vector<std::string> texts(rank_count());
  for (size_t rank = 0, start = 0; rank < texts.size(); start += sizes[rank++])
    texts[rank] = all.substr(start, sizes[rank]);
  return texts;
}

std::vector<double> detail::all_gather_values(const std::vector<double>& own) {
  std::vector<int64_t> sizes;
  return all_gather_lists(own, sizes);
}

std::string detail::broadcast_text(std::string text) {
  if (rank_count() == 1) return text;
  text.resize(broadcast_value(text.size()));
  transport()->broadcast(text.data(), text.size());
  return text;
}

TensorFile detail::broadcast_file(TensorFile file) {
  if (rank_count() == 1) return file;
  TensorFile copy;
  auto entry = file.metadata.begin();
  for (size_t left = broadcast_value(file.metadata.size()); left > 0; --left) {
    const auto [key, value] = this_rank() == 0 ? *entry++ : decltype(file.metadata)::value_type();
    std::string& place = copy.metadata[broadcast_text(key)];
    place = broadcast_text(value);
  }
  auto named = file.tensors.begin();
  for (size_t left = broadcast_value(file.tensors.size()); left > 0; --left) {
    auto [name, tensor] = this_rank() == 0 ? *named++ : NamedTensors::value_type("", zeros({}));
    Tensor& place = copy.tensors[broadcast_text(name)];
    const Shape shape = broadcast_value(tensor.shape());
    const DType dtype = broadcast_value(tensor.dtype());
    place = broadcast_tensor(this_rank() == 0 ? tensor : allocate_tensor(shape, dtype, {}, true));
  }
  return copy;
}

void copy_from_first_rank(const NamedTensors& tensors) {
  if (rank_count() == 1) return;
  forbid_in_compile("copy_from_first_rank() would run only once; call it outside");
  std::string layouts;
  for (const auto& [name, tensor] : tensors)
    layouts += fmt::format("{} is {} of {}\n", name, to_string(tensor.shape()), to_string(tensor.dtype()));
  require_same_on_ranks("the tensors", layouts);
  for (const auto& [name, tensor] : tensors) tensor.assign(broadcast_tensor(tensor).to(tensor.device()));
}

void detail::on_rank_zero(const std::function<void()>& action) {
  if (rank_count() == 1) return action();
  std::optional<std::string> message;
  bool is_input_error = false;
  try {
    if (this_rank() == 0) action();
  } catch (const std::exception& error) {
    message = error.what();
    is_input_error = dynamic_cast<const InputError*>(&error) != nullptr;
  }
  if (!broadcast_value(message.has_value())) return;
  const std::string text = broadcast_text(message.value_or(""));
  if (broadcast_value(is_input_error)) throw InputError(text);
  throw Error(text);
}

void detail::require_same_on_ranks(std::string_view what, const std::string& text) {
  std::istringstream expected_lines(broadcast_text(text));
  std::istringstream own_lines(text);
  std::string difference;
  while (difference.empty() && (expected_lines || own_lines)) {
    std::string expected;
    std::string own;
    std::getline(expected_lines, expected);
    std::getline(own_lines, own);
    if (expected != own)
      difference = fmt::format("rank 0 has '{}', and rank {} has '{}'", expected, this_rank(), own);
  }
  for (const std::string& each : all_gather_texts(difference)) {
    if (!each.empty()) refuse("{} must be the same on all ranks, but {}", what, each);
  }
}

std::optional<std::string> detail::all_gather_errors(const std::string& message) {
  if (rank_count() > 1 && !transport()->failure_barrier()) return std::nullopt;
  constexpr size_t kMaxShown = 4;
  const std::vector<std::string> all = all_gather_texts(message);
  if (std::ranges::count(all, message) == rank_count()) return message;
  std::vector<std::string> lines;
  for (auto each = all.begin(); each != all.end() && lines.size() < kMaxShown; ++each) {
    if (std::find(all.begin(), each, *each) == each)
      lines.push_back(fmt::format("rank {}: {}", each - all.begin(), *each));
  }
  return fmt::format("{}", fmt::join(lines, "\n"));
}

}  // namespace tachy
