// Texts, files and errors between ranks.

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
T of_first_rank(T value) {
  transport()->broadcast(&value, sizeof value);
  return value;
}

/// A copy on the CPU of the first rank's, which has the shape and type of `own`.
Tensor tensor_of_first_rank(const Tensor& own) {
  Tensor host = detach(clone(own)).to(Device());
  if (host.numel() > 0) transport()->broadcast(address_of(host), host.numel() * size_of(host.dtype()));
  return host;
}

}  // namespace

void detail::gather_rows(void* data, int64_t total, size_t row_bytes) {
  if (rank_count() == 1) return;
  thread_local std::vector<int64_t> parts;
  parts.resize(rank_count());
  for (int rank = 0; rank < rank_count(); ++rank) parts[rank] = share_of(total, rank).count;
  transport()->gather(data, parts, row_bytes);
}

std::vector<std::string> detail::gather_texts(const std::string& own) {
  if (rank_count() == 1) return {own};
  std::vector<int64_t> sizes(rank_count(), std::ssize(own));
  gather_rows(sizes.data(), rank_count(), sizeof(int64_t));
  const auto start_of = [&](int rank) {
    return static_cast<size_t>(std::accumulate(sizes.begin(), sizes.begin() + rank, int64_t{0}));
  };
  std::string all(start_of(rank_count()), 0);
  all.replace(start_of(this_rank()), own.size(), own);
  transport()->gather(all.data(), sizes, 1);
  std::vector<std::string> texts(rank_count());
  for (int rank = 0; rank < rank_count(); ++rank) texts[rank] = all.substr(start_of(rank), sizes[rank]);
  return texts;
}

std::vector<double> detail::gather_values(const std::vector<double>& own) {
  std::string bytes(own.size() * sizeof(double), 0);
  std::ranges::copy(std::as_bytes(std::span(own)), reinterpret_cast<std::byte*>(bytes.data()));
  bytes = fmt::format("{}", fmt::join(gather_texts(bytes), ""));
  std::vector<double> all(bytes.size() / sizeof(double));
  std::ranges::copy(bytes, reinterpret_cast<char*>(all.data()));
  return all;
}

std::string detail::text_of_first_rank(std::string text) {
  if (rank_count() == 1) return text;
  text.resize(of_first_rank(text.size()));
  transport()->broadcast(text.data(), text.size());
  return text;
}

TensorFile detail::file_of_first_rank(TensorFile file) {
  if (rank_count() == 1) return file;
  TensorFile copy;
  auto entry = file.metadata.begin();
  for (size_t left = of_first_rank(file.metadata.size()); left > 0; --left) {
    const auto [key, value] = this_rank() == 0 ? *entry++ : decltype(file.metadata)::value_type();
    std::string& place = copy.metadata[text_of_first_rank(key)];
    place = text_of_first_rank(value);
  }
  auto named = file.tensors.begin();
  for (size_t left = of_first_rank(file.tensors.size()); left > 0; --left) {
    auto [name, tensor] = this_rank() == 0 ? *named++ : NamedTensors::value_type("", zeros({}));
    Tensor& place = copy.tensors[text_of_first_rank(name)];
    const Shape shape = of_first_rank(tensor.shape());
    const DType dtype = of_first_rank(tensor.dtype());
    place = tensor_of_first_rank(this_rank() == 0 ? tensor : allocate_tensor(shape, dtype, {}, true));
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
  for (const auto& [name, tensor] : tensors) tensor.assign(tensor_of_first_rank(tensor).to(tensor.device()));
}

void detail::on_first_rank(const std::function<void()>& action) {
  if (rank_count() == 1) return action();
  // A letter for the kind of error, and then its message.
  std::string problem;
  try {
    if (this_rank() == 0) action();
  } catch (const std::exception& error) {
    problem =
        fmt::format("{}{}", dynamic_cast<const InputError*>(&error) != nullptr ? 'i' : 'e', error.what());
  }
  problem = text_of_first_rank(problem);
  if (problem.starts_with('i')) throw InputError(problem.substr(1));
  if (!problem.empty()) throw Error(problem.substr(1));
}

void detail::require_same_on_ranks(std::string_view what, const std::string& text) {
  std::istringstream firsts(text_of_first_rank(text));
  std::istringstream owns(text);
  std::string difference;
  while (difference.empty() && (firsts || owns)) {
    std::string first;
    std::string own;
    std::getline(firsts, first);
    std::getline(owns, own);
    if (first != own)
      difference = fmt::format("rank 0 has '{}', and rank {} has '{}'", first, this_rank(), own);
  }
  for (const std::string& each : gather_texts(difference)) {
    if (!each.empty()) refuse("{} must be the same on all ranks, but {}", what, each);
  }
}

std::optional<std::string> detail::shared_failure(const std::string& message) {
  if (rank_count() > 1 && !transport()->meet_after_failure()) return std::nullopt;
  constexpr size_t kMostShown = 4;
  const std::vector<std::string> all = gather_texts(message);
  if (std::ranges::count(all, message) == rank_count()) return message;
  std::vector<std::string> lines;
  for (auto each = all.begin(); each != all.end() && lines.size() < kMostShown; ++each) {
    if (std::find(all.begin(), each, *each) == each)
      lines.push_back(fmt::format("rank {}: {}", each - all.begin(), *each));
  }
  return fmt::format("{}", fmt::join(lines, "\n"));
}

}  // namespace tachy
