#pragma once

#include <fmt/core.h>

#include <deque>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <vector>

#include <tachy/core/compiler/graph.h>

// Each op becomes a call of a static C function whose sizes and strides are constants. Equal ops share one.
namespace tachy::detail::c99 {

/// A call of a C function, with the address of each operand.
struct Call {
  std::string function;
  std::vector<Value> operands;
};

/// The functions of one C file, and the calls that its entry point makes.
class Writer {
 public:
  /// `prefix` starts every name. Workspaces are added to `graph`.
  Writer(Graph& graph, std::string prefix) : graph_(graph), prefix_(std::move(prefix)) {}

  /// Defines a small function for `dtype`, once, and returns its name. In `definition`, $name stands for that
  /// name, $T for the type, and $f for the suffix of its literals and of its functions in math.h.
  std::string helper(std::string_view name, DType dtype, std::string definition);
  /// Appends a call, and defines its function unless there is one with the same parameters and body.
  void call(std::string_view name, const std::string& comment, const std::string& definition,
            std::vector<Value> operands);
  /// A new contiguous temporary.
  Value workspace(const Shape& shape, DType dtype);
  /// The literal of a view that repeats one constant; empty for any other.
  std::string literal_of(const Value& value) const;

  const std::string& functions() const { return functions_; }
  const std::vector<Call>& calls() const { return calls_; }

 private:
  Graph& graph_;
  std::string prefix_;
  std::string functions_;
  std::set<std::string> helpers_;
  std::map<std::string, std::string> names_by_definition_;
  std::vector<Call> calls_;
};

/// A pointer parameter of a C function, and the index that the open loops have reached in it.
struct Pointer {
  /// The current element, as in "x[i0 * 4 + i1]".
  std::string at() const { return at(""); }
  /// The element that is `offset` further on.
  std::string at(const std::string& offset) const;
  /// The element that is `position` steps further along `axis`.
  std::string along(int axis, const std::string& position) const { return at(steps(axis, position)); }
  /// The offset of `position` steps along `axis`.
  std::string steps(int axis, const std::string& position) const;

  std::string name;
  Layout layout;
  std::string index = {};
};

/// `a + b` and `a * factor` as C, in which an empty text is 0. `a` must be a product or simpler.
std::string plus(const std::string& a, const std::string& b);
std::string times(const std::string& a, int64_t factor);

/// The C function of one op, while it is being written.
class Function {
 public:
  using Body = std::function<void()>;

  explicit Function(Writer& file) : writer(file) {}

  /// These add a parameter, and the operand that the call passes for it.
  Pointer& input(std::string name, const Value& value) {
    return add_parameter("const ", std::move(name), value);
  }
  Pointer& output(std::string name, const Value& value) { return add_parameter("", std::move(name), value); }

  template <class... Args>
  void line(fmt::format_string<Args...> text, Args&&... args) {
    add_line(fmt::format(text, std::forward<Args>(args)...));
  }
  /// Writes `head { body }`.
  void block(const std::string& head, const Body& body);
  /// A loop in which `variable` counts from 0 up to `count`.
  void loop(std::string_view variable, int64_t count, const Body& body);
  /// Loops over `shape`, in row-major order, and moves the pointers by their strides. It skips axes of size
  /// 1, and merges those that are contiguous for every pointer.
  void loops(const Shape& shape, const std::vector<Pointer*>& pointers, const Body& body);

  /// Gives the function to the writer, and appends its call.
  void finish(std::string_view name, const std::string& comment);

  Writer& writer;

 private:
  Pointer& add_parameter(std::string_view qualifier, std::string name, const Value& value);
  void add_line(const std::string& text);

  std::deque<Pointer> pointers_;
  std::vector<std::string> parameters_;
  std::vector<Value> operands_;
  std::string body_;
  int indent_ = 1;
  /// How many variables of loops() are in scope.
  int counters_ = 0;
};

}  // namespace tachy::detail::c99
