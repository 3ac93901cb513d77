// einsum() as a series of pairwise contractions, each of them one matrix product.

#include <algorithm>
#include <array>
#include <bitset>
#include <tuple>

#include <tachy/core/compiler/recorder.h>
#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/layout.h>
#include <tachy/core/ops.h>

namespace tachy {

using namespace detail;

namespace {

/// A label is a position in this string. Each dot stands for one axis of an ellipsis, aligned at the last.
constexpr std::string_view kLabelNames = "........ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
static_assert(kLabelNames.find('A') == Shape::kMaxRank);

constexpr int64_t kTypicalAxisSize = 32;

using Labels = std::vector<int>;
using LabelSet = std::bitset<kLabelNames.size()>;

LabelSet set_of_labels(const Labels& labels) {
  LabelSet set;
  for (const int label : labels) set.set(label);
  return set;
}

/// Those of `labels` that are in `set`, in their order.
Labels labels_in(Labels labels, const LabelSet& set) {
  std::erase_if(labels, [&](int label) { return !set[label]; });
  return labels;
}

Labels joined_labels(std::initializer_list<Labels> lists) {
  Labels all;
  for (const Labels& list : lists) all.insert(all.end(), list.begin(), list.end());
  return all;
}

/// The labels of each operand and of the output, checked against the operands' shapes.
class Equation {
 public:
  Equation(std::string_view text, const std::vector<Tensor>& operands) : text_(text), operands_(operands) {
    std::string compact(text);
    std::erase(compact, ' ');
    const size_t arrow = compact.find("->");
    std::string_view left = std::string_view(compact).substr(0, arrow);
    if (const size_t terms = std::ranges::count(left, ',') + 1; terms != operands.size())
      refuse_equation(fmt::format("it has subscripts for {} operands, not {}", terms, operands.size()));
    sizes.fill(1);
    for (const Tensor& operand : operands) {
      const std::string_view term = left.substr(0, left.find(','));
      left.remove_prefix(std::min(term.size() + 1, left.size()));
      add_input(term, operand.shape());
    }
    output = arrow == std::string::npos ? implicit_output()
                                        : explicit_output(std::string_view(compact).substr(arrow + 2));
    if (output.size() > Shape::kMaxRank) refuse_equation("the output has more than 8 axes");
  }

  [[noreturn]] void refuse_equation(std::string_view rule) const {
    std::string shapes;
    for (const Tensor& operand : operands_)
      shapes += (shapes.empty() ? " on " : ", ") + to_string(operand.shape());
    refuse("einsum: {}: '{}'{}", rule, text_, shapes);
  }

  std::vector<Labels> inputs;
  Labels output;
  /// The size of each label, after broadcasting.
  std::array<int64_t, kLabelNames.size()> sizes{};

 private:
  static bool has_ellipsis(std::string_view term) { return term.find("...") != std::string_view::npos; }

  Labels parse(std::string_view term, int ellipsis_rank) const {
    Labels labels;
    for (size_t i = 0; i < term.size(); ++i) {
      if (term[i] == '.' && i == term.find("...")) {
        for (int label = Shape::kMaxRank - ellipsis_rank; label < Shape::kMaxRank; ++label)
          labels.push_back(label);
        i += 2;
        continue;
      }
      const size_t label = kLabelNames.find(term[i], Shape::kMaxRank);
      if (label == std::string_view::npos) refuse_equation("subscripts are letters and at most one '...'");
      labels.push_back(static_cast<int>(label));
    }
    return labels;
  }

  void add_input(std::string_view term, const Shape& shape) {
    const int unnamed = shape.rank() - static_cast<int>(parse(term, 0).size());
    if (unnamed < 0 || (unnamed > 0 && !has_ellipsis(term)))
      refuse_equation(fmt::format("'{}' does not name each axis of {} once", term, to_string(shape)));
    ellipsis_rank_ = std::max(ellipsis_rank_, unnamed);
    const Labels& labels = inputs.emplace_back(parse(term, unnamed));
    for (int axis = 0; axis < shape.rank(); ++axis) {
      const int label = labels[axis];
      const int64_t size = shape[axis];
      // An axis of size 1 broadcasts against other operands, but not along a diagonal.
      const int64_t first = shape[static_cast<int>(std::ranges::find(labels, label) - labels.begin())];
      if (first != size || (size != 1 && sizes[label] != 1 && sizes[label] != size)) {
        refuse_equation(fmt::format("'{}' has the sizes {} and {}",
                                    label < Shape::kMaxRank ? "..." : kLabelNames.substr(label, 1),
                                    first != size ? first : sizes[label], size));
      }
      if (size != 1) sizes[label] = size;
      ++uses_[label];
    }
  }

  /// The ellipsis, then the letters that appear once, in alphabetical order.
  Labels implicit_output() const {
    Labels labels = parse("...", ellipsis_rank_);
    for (int label = Shape::kMaxRank; label < std::ssize(uses_); ++label) {
      if (uses_[label] == 1) labels.push_back(label);
    }
    return labels;
  }

  Labels explicit_output(std::string_view term) const {
    Labels labels = parse(term, ellipsis_rank_);
    if (ellipsis_rank_ > 0 && !has_ellipsis(term)) refuse_equation("the output lacks the operands' '...'");
    if (set_of_labels(labels).count() != labels.size()) refuse_equation("the output repeats a subscript");
    for (const int label : labels) {
      if (uses_[label] == 0)
        refuse_equation(fmt::format("no operand has the output's '{}'", kLabelNames[label]));
    }
    return labels;
  }

  std::string_view text_;
  const std::vector<Tensor>& operands_;
  std::array<int, kLabelNames.size()> uses_{};
  int ellipsis_rank_ = 0;
};

/// A tensor with a label for each axis.
struct Labelled {
  int axis_with(int label) const {
    return static_cast<int>(std::ranges::find(labels, label) - labels.begin());
  }
  bool has(int label) const { return axis_with(label) < std::ssize(labels); }

  /// The sizes of the `wanted` axes, with 1 for those that are missing.
  Shape sizes_of(const Labels& wanted) const {
    Shape shape;
    for (const int label : wanted) shape.push_back(has(label) ? tensor.size(axis_with(label)) : 1);
    return shape;
  }

  /// The tensor with its axes in the order that they have in `wanted`.
  Tensor in_order(const Labels& wanted) const {
    Shape order;
    for (const int label : labels_in(wanted, set_of_labels(labels))) order.push_back(axis_with(label));
    return std::ranges::is_sorted(order) ? tensor : permute(tensor, order);
  }

  /// Takes the diagonal of each pair of axes that have one label.
  void take_diagonals() {
    for (int axis = 1; axis < tensor.rank(); ++axis) {
      const int first = axis_with(labels[axis]);
      if (first == axis) continue;
      if (first + 1 < axis) tensor = transpose(tensor, first + 1, axis);
      std::swap(labels[first + 1], labels[axis]);
      labels.erase(labels.begin() + first + 1);
      Shape merged = tensor.shape();
      const int64_t size = merged[first];
      merged[first] *= size;
      merged.erase(first + 1);
      tensor = slice(reshape(tensor, merged), first, 0, merged[first], size + 1);
      axis = first;
    }
  }

  /// Sums over the axes whose labels are not in `kept`.
  void reduce_to(const LabelSet& kept) {
    Shape axes;
    for (const int label : labels_in(labels, ~kept)) axes.push_back(axis_with(label));
    if (axes.rank() > 0) tensor = sum(tensor, axes);
    labels = labels_in(labels, kept);
  }

  Tensor tensor;
  Labels labels;
};

/// The product of `a` and `b`, summed over their shared axes that are not in `kept`.
Labelled contract_pair(const Labelled& a, const Labelled& b, const LabelSet& kept) {
  const LabelSet shared = set_of_labels(a.labels) & set_of_labels(b.labels);
  const Labels batch = labels_in(a.labels, shared & kept);
  const Labels inner = labels_in(a.labels, shared & ~kept);
  const Labels rows = labels_in(a.labels, ~shared);
  const Labels columns = labels_in(b.labels, ~shared);
  // With nothing to sum, or with only dot products, the product has no more elements than are needed anyway.
  if (inner.empty() || (rows.empty() && columns.empty())) {
    const Labels all = joined_labels({a.labels, columns});
    const auto aligned = [&](const Labelled& x) { return reshape(x.in_order(all), x.sizes_of(all)); };
    Labelled product{aligned(a) * aligned(b), all};
    product.reduce_to(kept);
    return product;
  }
  const auto as_matrices = [&](const Labelled& x, const Labels& down, const Labels& across) {
    Shape shape{x.sizes_of(down).numel(), x.sizes_of(across).numel()};
    if (!batch.empty()) shape.insert(0, x.sizes_of(batch).numel());
    return reshape(x.in_order(joined_labels({batch, down, across})), shape);
  };
  Shape shape = a.sizes_of(joined_labels({batch, rows}));
  for (const int64_t size : b.sizes_of(columns)) shape.push_back(size);
  const Tensor left = as_matrices(a, rows, inner);
  return {reshape(matmul(left, as_matrices(b, inner, columns)), shape),
          joined_labels({batch, rows, columns})};
}

struct Contraction {
  size_t first;
  size_t second;
  /// The labels of the result.
  LabelSet kept;
};

/// The greedy choice of the next two factors: of those that share an axis, the pair that frees most memory.
Contraction next_contraction(const std::vector<Labelled>& factors, const Equation& equation) {
  // The labels that appear in more than one, and in more than two, of the factors and the output.
  LabelSet once = set_of_labels(equation.output);
  LabelSet twice;
  LabelSet thrice;
  std::vector<LabelSet> sets;
  for (const Labelled& factor : factors) {
    const LabelSet set = sets.emplace_back(set_of_labels(factor.labels));
    thrice |= twice & set;
    twice |= once & set;
    once |= set;
  }
  // An ONNX file serves every batch size, so its order must not depend on the sizes.
  const bool ignores_sizes = Recorder::keeps_views();
  const auto elements = [&](const LabelSet& labels) {
    double count = 1;
    for (size_t label = 0; label < labels.size(); ++label)
      count *= !labels[label] ? 1 : ignores_sizes ? kTypicalAxisSize : equation.sizes[label];
    return count;
  };
  Contraction best{};
  std::tuple<bool, bool, double> least;
  for (size_t j = 1; j < factors.size(); ++j) {
    for (size_t i = 0; i < j; ++i) {
      const LabelSet shared = sets[i] & sets[j];
      const LabelSet kept = (sets[i] ^ sets[j]) | (shared & thrice);
      const std::tuple cost(kept.count() > Shape::kMaxRank, shared.none(),
                            elements(kept) - elements(sets[i]) - elements(sets[j]));
      if (j > 1 && !(cost < least)) continue;
      least = cost;
      best = {i, j, kept};
    }
  }
  if (best.kept.count() > Shape::kMaxRank) equation.refuse_equation("a partial product has more than 8 axes");
  return best;
}

}  // namespace

Tensor einsum(std::string_view equation, const std::vector<Tensor>& operands) {
  const Equation parsed(equation, operands);
  DType dtype = DType::int64;
  for (const Tensor& operand : operands) dtype = std::max(dtype, operand.dtype());

  std::vector<Labelled> factors;
  LabelSet seen = set_of_labels(parsed.output);
  LabelSet needed_elsewhere;
  for (size_t i = 0; i < operands.size(); ++i) {
    Labelled& factor = factors.emplace_back(Labelled{operands[i].to(dtype), parsed.inputs[i]});
    factor.take_diagonals();
    // A factor is constant along an axis that it broadcasts, and so needs no such axis.
    for (int axis = factor.tensor.rank(); axis-- > 0;) {
      if (factor.tensor.size(axis) == parsed.sizes[factor.labels[axis]]) continue;
      factor.tensor = squeeze(factor.tensor, axis);
      factor.labels.erase(factor.labels.begin() + axis);
    }
    needed_elsewhere |= seen & set_of_labels(factor.labels);
    seen |= set_of_labels(factor.labels);
  }
  for (Labelled& factor : factors) factor.reduce_to(needed_elsewhere);

  while (factors.size() > 1) {
    const auto [first, second, kept] = next_contraction(factors, parsed);
    factors[first] = contract_pair(factors[first], factors[second], kept);
    factors.erase(factors.begin() + static_cast<std::ptrdiff_t>(second));
  }
  return factors.front().in_order(parsed.output);
}

}  // namespace tachy
