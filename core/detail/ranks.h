#pragma once

#include <exception>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include <tachy/core/detail/transport.h>
#include <tachy/core/ranks.h>
#include <tachy/core/safetensors.h>

// What the library's own loops need of ranks. All of it works in a lone process too.
namespace tachy::detail {

/// Null in a lone process.
Transport* transport();
/// The path of the module that holds it; empty if that was not built.
std::string mpi_module();

/// Among the processes of one launch or sweep on this host.
struct Seat {
  int index = 0;
  int count = 1;
};
Seat& seat();

/// A run of rows.
struct Rows {
  int64_t total = 0;
  int64_t first = 0;
  int64_t count = 0;

  bool operator==(const Rows&) const = default;
};

/// Each of `total` belongs to one rank, so a rank may have none.
Rows share_of(int64_t total, int rank = this_rank());
/// Those of a Shard of `total`.
Rows shard_of(int64_t total);
/// Of this thread's innermost Shard; all 0 without one, or in a lone process.
Rows current_shard();
/// What mean_over_ranks() now multiplies by.
double weight_of_rank();
/// How many elements all ranks have together of something of which this one has `own`.
double count_over_ranks(int64_t own);

/// Each rank has filled its share_of() the rows, and gets the rest.
void gather_rows(void* data, int64_t total, size_t row_bytes);
/// By rank.
std::vector<std::string> gather_texts(const std::string& own);
/// Those of all ranks, one after another.
std::vector<double> gather_values(const std::vector<double>& own);
std::string text_of_first_rank(std::string text);
TensorFile file_of_first_rank(TensorFile file);

/// Runs `action` on the first rank. What it throws, all throw.
void on_first_rank(const std::function<void()>& action);
/// Throws an InputError on all ranks, unless they have the same `text`.
void require_same_on_ranks(std::string_view what, const std::string& text);
/// For a rank that has caught an error. If all ranks have within some seconds, it gives each different
/// message once, and they can go on together.
std::optional<std::string> shared_failure(const std::string& message);

}  // namespace tachy::detail
