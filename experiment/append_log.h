#pragma once

#include <map>
#include <string>
#include <vector>

#include <tachy/core/tensor.h>

namespace tachy::experiment {

/// State whose rows are added at the end and dropped from the front, and never change, as in a replay buffer.
/// Rows are numbered from the first that was ever added. A run writes each row once, and not at every
/// checkpoint.
///
/// In a state, the log NAME is the tensor NAME, and the int64 scalar "NAME.first_row" that numbers its first
/// row. More rows may follow in tensors such as "NAME[1000:]". A load may get them cut at other places.
class AppendLog {
 public:
  /// The rows from number `first` on, in at least one part. It does not copy them.
  AppendLog(int64_t first, const std::vector<Tensor>& parts);
  /// The log `name` of a state. Throws if its parts do not join.
  AppendLog(const NamedTensors& state, const std::string& name);

  int64_t first() const { return parts_.begin()->first; }
  int64_t end() const { return parts_.rbegin()->first + parts_.rbegin()->second.size(0); }
  /// The shape that the parts would have together.
  Shape shape() const;
  DType dtype() const { return parts_.begin()->second.dtype(); }

  /// Its tensors in a state.
  NamedTensors named(const std::string& name) const;
  /// Views of the rows from number `first` up to `end`.
  std::vector<Tensor> rows(int64_t first, int64_t end) const;
  /// Fills `target` with the rows from number `first` on.
  void copy_to(const Tensor& target, int64_t first) const;

  /// The names of the logs in a state.
  static std::vector<std::string> names_in(const NamedTensors& state);

 private:
  void append(int64_t first, const Tensor& part);

  /// By the number of their first rows. One is empty only if it is the only one.
  std::map<int64_t, Tensor> parts_;
};

}  // namespace tachy::experiment
