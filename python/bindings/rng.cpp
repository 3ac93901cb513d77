#include <tachy/core/ops.h>
#include <tachy/core/random_stream.h>
#include <tachy/core/rng.h>

#include "casters.h"

namespace tachy::python {

void bind_rng(nb::module_& module) {
  using namespace nb::literals;
  const auto dtype = "dtype"_a = DType::float32;
  nb::class_<Rng>(
      module, "Rng", nb::is_weak_referenceable(),
      "A generator of random tensors. Each number depends only on the seed, the count of earlier draws and "
      "its position, so eager and compiled code draw the same.")
      .def(nb::init<uint64_t, Device>(), "seed"_a, "device"_a = nb::none())
      .def(
          "uniform",
          [](const Rng& self, const Shape& shape, nb::typed<nb::handle, double> low, double high,
             DType type) {
            // C++ also has uniform(shape, dtype).
            if (nb::isinstance<DTypeObject>(low)) return self.uniform(shape, Convert<DType>::from(low));
            const auto first = static_cast<double>(nb::float_(nb::handle(low)));
            return first == 0 && high == 1 ? self.uniform(shape, type)
                                           : self.uniform(shape, first, high, type);
          },
          "shape"_a, "low"_a = 0.0, "high"_a = 1.0, dtype, "Uniform on [low, high).")
      .def("normal", &Rng::normal, "shape"_a, dtype, "Normal with mean 0 and standard deviation 1.")
      .def("integers", &Rng::integers, "shape"_a, "count"_a,
           "int64, uniform on 0 .. count - 1. `count` may be a tensor.")
      .def("bernoulli", &Rng::bernoulli, "shape"_a, "probability"_a, "bool, true with the given probability.")
      .def("split", &Rng::split,
           "A new generator with an independent stream. It counts as one draw of this one.")
      .def("with_batch_axis", &Rng::with_batch_axis, "axis"_a,
           "The same stream, for draws inside a Shard whose batch axis is `axis`.")
      .def("replicated", &Rng::replicated,
           "The same stream, for draws that all ranks must get alike inside a Shard.")
      .def(
          "state", [](const Rng& self) { return self.state(); },
          "The key and the count of draws, as two int64. Save it, and assign() to it to restore.")
      .def(
          "__deepcopy__",
          [](const Rng& self, nb::handle /*memo*/) {
            Rng copy = self;  // with its batch axis
            const_cast<Tensor&>(copy.state()) = clone(self.state());
            return copy;
          },
          "memo"_a);

  nb::class_<RandomStream>(module, "RandomStream",
                           "Random numbers one at a time, for code on the host such as an environment.")
      .def(nb::init<uint64_t>(), "seed"_a = 0)
      .def("bits", &RandomStream::bits, "64 random bits.")
      .def("uniform", &RandomStream::uniform, "low"_a = 0.0, "high"_a = 1.0, "Uniform on [low, high).")
      .def("normal", &RandomStream::normal, "Normal with mean 0 and standard deviation 1.")
      .def("integer", &RandomStream::integer, "count"_a, "Uniform on 0 .. count - 1.");
  module.def("split_seed", split_seed, "seed"_a, "index"_a,
             "The seed of child `index` of `seed`, unrelated to its parent and its siblings.");
}

}  // namespace tachy::python
