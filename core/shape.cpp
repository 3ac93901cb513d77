#include <fmt/format.h>

#include <ostream>

#include <tachy/core/detail/fail.h>
#include <tachy/core/shape.h>

namespace tachy {

Shape::Shape(const std::vector<int64_t>& sizes) {
  for (const int64_t size : sizes) push_back(size);
}

void Shape::insert(int axis, int64_t size) {
  if (rank_ == kMaxRank) detail::refuse("a tensor has at most {} axes", kMaxRank);
  for (int i = rank_++; i > axis; --i) values_[i] = values_[i - 1];
  values_[axis] = size;
}

void Shape::erase(int axis) {
  for (int i = axis; i + 1 < rank_; ++i) values_[i] = values_[i + 1];
  values_[--rank_] = 0;
}

std::string to_string(const Shape& shape) {
  return fmt::format("[{}]", fmt::join(shape.begin(), shape.end(), ", "));
}

std::ostream& operator<<(std::ostream& stream, const Shape& shape) { return stream << to_string(shape); }

}  // namespace tachy
