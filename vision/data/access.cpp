#include <array>
#include <mutex>

#include <tachy/core/detail/fail.h>
#include <tachy/vision/data/access.h>

namespace tachy::vision::detail {

using tachy::detail::refuse;

Shape checked_shape(const DatasetPtr& data) {
  if (!data) refuse("a data set is needed, and a null pointer was given");
  const Shape shape = data->image_shape();
  if (shape.rank() != 3 || std::ranges::min(shape) < 1 || data->size() < 1 || data->classes() < 1) {
    refuse("a data set needs images of [channels, height, width] and classes, not {} of {} in {} classes",
           data->size(), to_string(shape), data->classes());
  }
  return shape;
}

int64_t read_sample(const Dataset& data, int64_t index, std::span<float> image) {
  // The mutex is chosen by the data set's address, so that a Dataset need not hold one and stays copyable.
  static std::array<std::mutex, 61> mutexes;
  const std::lock_guard lock(mutexes[reinterpret_cast<uintptr_t>(&data) % mutexes.size()]);
  const int64_t label = data.read(index, image);
  if (label < 0 || label >= data.classes())
    refuse("sample {} has the label {}, which is out of range for {} classes", index, label, data.classes());
  return label;
}

}  // namespace tachy::vision::detail
