// Packs elementwise formulas into kernel launches, and binds the ops that need only such formulas or copies.

#include <numeric>

#include <tachy/kernels/cuda/axes.h>
#include <tachy/kernels/cuda/ops/formulas.h>
#include <tachy/kernels/cuda/passes/passes.h>

namespace tachy::cuda {
namespace {

using detail::Fn;
using detail::Formula;

/// The fewest elements for which an op gets a DenseLaunch.
constexpr int64_t kLeastDense = 1 << 16;

/// Assigns shared-memory slots to a formula's values. A slot is reused after its value's last read.
std::vector<FormulaLaunch::Step> steps_of(const Formula& formula, size_t inputs) {
  std::vector<size_t> last_read(inputs + formula.terms.size());
  for (size_t i = 0; i < formula.terms.size(); ++i) {
    for (int k = 0; k < info(formula.terms[i].fn).arity; ++k) last_read[formula.terms[i].args[k]] = i;
  }
  std::vector<size_t> holds(inputs);
  std::iota(holds.begin(), holds.end(), 0);
  std::vector<FormulaLaunch::Step> steps;
  for (const detail::Term& term : formula.terms) {
    const auto slot_of = [&](int k) {
      return static_cast<uint8_t>(std::ranges::find(holds, term.args[k < info(term.fn).arity ? k : 0]) -
                                  holds.begin());
    };
    const auto free =
        std::ranges::find_if(holds, [&](size_t value) { return last_read[value] <= steps.size(); });
    const auto result = static_cast<uint8_t>(free - holds.begin());
    steps.push_back({term.fn, slot_of(0), slot_of(1), slot_of(2), result});
    holds.resize(std::max<size_t>(holds.size(), result + 1));
    holds[result] = inputs + steps.size() - 1;
  }
  return steps;
}

std::optional<DenseLaunch> as_dense(const Formula& formula, const std::vector<Place>& places,
                                    const std::vector<Axis>& axes) {
  const auto& [fn, args] = formula.terms.front();
  const DType dtype = places.back().layout.dtype;
  const auto lanes = static_cast<int64_t>(16 / size_of(dtype));
  const bool is_plain = formula.terms.size() == 1 && places.size() == 3 && args[0] == 0 && args[1] == 1 &&
                        (fn == Fn::add || fn == Fn::mul || fn == Fn::relu_grad);
  const bool is_large = axes.size() == 1 && axes[0].size >= kLeastDense && axes[0].size % lanes == 0;
  if (!is_plain || !is_large || compute_type(dtype) != DType::float32 ||
      axes[0].strides != std::vector<int64_t>{1, 1, 1})
    return std::nullopt;
  for (const Place& place : places) {
    if (place.layout.dtype != dtype || (place.layout.offset_bytes() + place.skip) % 16 != 0)
      return std::nullopt;
  }
  return DenseLaunch{{}, axes[0].size / lanes, fn, dtype};
}

void point(void** addresses, const std::vector<Place>& places, void* const* operands) {
  for (const Place& place : places)
    *addresses++ = static_cast<std::byte*>(operands[place.operand]) + place.skip;
}

KernelPtr as_kernel(Formulas formulas) {
  return make_kernel([formulas = std::move(formulas)](void* const* operands, std::byte*) mutable {
    formulas.run(operands);
  });
}

/// The part of the output at `count` positions along `axis`, `step` apart.
Place part_of(const OpCall& call, int axis, int64_t first, int64_t count, int64_t step = 1) {
  Place part{call.inputs.size(), call.outputs.front()};
  part.skip = first * part.layout.strides[axis] * size_of(part.layout.dtype);
  part.layout.shape[axis] = count;
  part.layout.strides[axis] *= step;
  return part;
}

KernelPtr bind_parts(Gpu& gpu, const OpCall& call, const std::vector<Formula>& parts) {
  Formulas formulas(gpu);
  size_t input = 0;
  for (size_t i = 0; i < parts.size(); ++i) {
    std::vector<Place> places;
    for (; places.size() < parts[i].input_count; ++input) places.push_back({input, call.inputs[input]});
    places.push_back({call.inputs.size() + i, call.outputs[i]});
    formulas.add(parts[i], places);
  }
  return as_kernel(std::move(formulas));
}

}  // namespace

void Formulas::add(const Formula& formula, const std::vector<Place>& places) {
  const Layout& output = places.back().layout;
  if (output.numel() == 0) return;
  // The loop follows the output's memory order. Except for bools and copies, the operands have one type.
  std::vector<Shape> strides{output.strides};
  DType dtype = output.dtype;
  for (size_t i = 0; i + 1 < places.size(); ++i) {
    strides.push_back(places[i].layout.strides);
    dtype = std::max(dtype, places[i].layout.dtype);
  }
  const std::vector<Axis> axes = merged_axes(output.shape, strides);
  if (const auto dense = as_dense(formula, places, axes)) return void(dense_.emplace_back(*dense, places));

  const std::vector<FormulaLaunch::Step> steps = steps_of(formula, places.size() - 1);
  const auto has_room = [&](const Batch& b) {
    return b.launch.job_count < std::ssize(b.launch.jobs) &&
           b.places.size() + places.size() <= std::size(b.launch.addresses) &&
           b.steps + steps.size() <= std::size(b.launch.steps) &&
           b.numbers + axes.size() * (places.size() + 1) <= std::size(b.launch.numbers);
  };
  if (batches_.empty() || !has_room(batches_.back())) batches_.emplace_back();
  Batch& batch = batches_.back();
  FormulaLaunch& launch = batch.launch;
  FormulaLaunch::Job& job = launch.jobs[launch.job_count++];
  job.type = dtype == DType::boolean ? DType::float32 : compute_type(dtype);
  const auto lanes = static_cast<int64_t>(16 / size_of(job.type));
  job.packs = output.numel() / axes[0].size * ((axes[0].size + lanes - 1) / lanes);
  job.first_block = batch.blocks;
  job.first_operand = batch.places.size();
  job.first_step = batch.steps;
  job.first_number = batch.numbers;
  job.inputs = places.size() - 1;
  job.steps = steps.size();
  job.rank = axes.size();

  batch.blocks += (job.packs + FormulaLaunch::kThreads - 1) / FormulaLaunch::kThreads;
  batch.slots = std::max<int>(batch.slots, job.inputs);
  for (const FormulaLaunch::Step& step : steps) {
    launch.steps[batch.steps++] = step;
    batch.slots = std::max(batch.slots, step.result + 1);
  }
  for (const Axis& axis : axes) launch.numbers[batch.numbers++] = axis.size;
  for (size_t i = 0; i < places.size(); ++i) {
    launch.types[batch.places.size()] = places[i].layout.dtype;
    batch.places.push_back(places[i]);
    for (const Axis& axis : axes) launch.numbers[batch.numbers++] = axis.strides[(i + 1) % places.size()];
  }
}

void Formulas::run(void* const* operands) {
  for (Batch& batch : batches_) {
    point(batch.launch.addresses, batch.places, operands);
    launch_formulas(*gpu_, batch.launch, batch.blocks, batch.slots);
  }
  for (auto& [launch, places] : dense_) {
    point(launch.addresses, places, operands);
    launch_dense(*gpu_, launch);
  }
}

KernelPtr bind_elementwise(Gpu& gpu, const OpCall& call) {
  return bind_parts(gpu, call, {call.attrs.as<Formula>()});
}

KernelPtr bind_elementwise_batch(Gpu& gpu, const OpCall& call) {
  return bind_parts(gpu, call, call.attrs.as<BatchAttrs>().formulas);
}

KernelPtr bind_concatenate(Gpu& gpu, const OpCall& call) {
  const int axis = axis_of(call.attrs);
  Formulas copies(gpu);
  int64_t first = 0;
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    const int64_t count = call.inputs[i].shape[axis];
    copies.add_copy({i, call.inputs[i]}, part_of(call, axis, std::exchange(first, first + count), count));
  }
  return as_kernel(std::move(copies));
}

KernelPtr bind_unslice(Gpu& gpu, const OpCall& call) {
  const auto& [axis, start, stop, step] = call.attrs.as<detail::SliceAttrs>();
  Formulas copy(gpu);
  copy.add_copy({0, call.inputs[0]}, part_of(call, axis, start, call.inputs[0].shape[axis], step));
  return make_kernel(
      [&gpu, copy, bytes = call.outputs[0].extent_bytes()](void* const* operands, std::byte*) mutable {
        gpu.fill_bytes(operands[1], 0, bytes);
        copy.run(operands);
      });
}

}  // namespace tachy::cuda
