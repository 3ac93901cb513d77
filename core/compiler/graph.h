#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include <tachy/core/detail/tensor_impl.h>
#include <tachy/core/ops/schema.h>

// What compile() records: a flat list of ops on views of numbered buffers. Making a view is not an op.
namespace tachy::detail {

struct Buffer {
  enum class Kind : uint8_t {
    /// An intermediate value of one call, in the arena.
    temporary,
    /// The caller's tensor, at a new address on each call.
    argument,
    /// A tensor that the function captured, such as a weight.
    captured,
    /// Read-only memory that the program owns.
    constant,
    /// A tensor returned to the caller, at a new address on each call.
    result,
    /// The output of an instruction in Graph::packing, which lasts from call to call.
    packed,
  };

  Kind kind = Kind::temporary;
  size_t bytes = 0;
  /// The memory of a captured or constant buffer; on a GPU, also staging for an argument or a result.
  std::shared_ptr<Storage> storage = nullptr;
};

/// A view of a buffer: an operand of an instruction.
struct Value {
  int buffer;
  Layout layout;

  bool operator==(const Value&) const = default;
};

struct Instruction {
  /// Null if a pass has removed the instruction.
  const OpDef* op = nullptr;
  Attrs attrs;
  std::vector<Value> inputs;
  std::vector<Value> outputs;
  /// Whether it updates existing buffers. If not, each output is the first write to its buffer, and fills it.
  bool in_place = false;
  Lane lane = {};

  bool is(const OpDef& other) const { return op == &other; }
  /// Whether the instruction is an elementwise op that applies only `fn` to its inputs.
  bool is(Fn fn) const;
  /// Whether its op has any of the traits.
  bool has(unsigned traits) const { return op != nullptr && op->has(traits); }
  OpCall call() const;
};

struct Graph {
  Device device;
  std::vector<Buffer> buffers;
  std::vector<Instruction> code;
  /// Instructions that run before `code`, and only if an input has been written since they last ran.
  std::vector<Instruction> packing;
  /// The function's arguments and results, in its order.
  std::vector<Value> arguments;
  std::vector<Value> results;
  /// The device of each argument. A function on a GPU may take tensors on the CPU.
  std::vector<Device> argument_devices;

  Value add_buffer(Buffer buffer, const Layout& layout);
  /// Approximate size of the instructions, and of the buffers that the graph owns.
  size_t bytes() const;
};

/// Where each buffer is read and written. Positions stay valid while a pass only removes instructions.
class Usage {
 public:
  explicit Usage(const Graph& graph);

  /// The positions of the instructions that read or write the buffer, ascending and without repeats.
  std::span<const size_t> readers(int buffer) const { return readers_[buffer]; }
  std::span<const size_t> writers(int buffer) const { return writers_[buffer]; }
  /// Whether the buffer is a temporary that is written exactly once.
  bool is_fixed(int buffer) const;
  /// Whether an instruction strictly between the two positions writes to the buffer.
  bool is_written_between(int buffer, size_t after, size_t before) const;
  /// Whether the instruction at `from` would read the same values at the later position `to`.
  bool can_sink(size_t from, size_t to) const;

 private:
  /// For each buffer, the positions of the instructions that have it among their `operands`. One flat array
  /// holds them all, since every pass rebuilds it.
  class Positions {
   public:
    Positions(const Graph& graph, std::vector<Value> Instruction::*operands);
    std::span<const size_t> operator[](int buffer) const {
      return {positions_.data() + starts_[buffer], positions_.data() + starts_[buffer + 1]};
    }

   private:
    std::vector<size_t> starts_;
    std::vector<size_t> positions_;
  };

  const Graph& graph_;
  Positions readers_;
  Positions writers_;
};

/// Whether two values may have a byte in common.
bool overlap(const Value& a, const Value& b);

/// The instruction's line in a listing, such as "t4[64, 64] = matmul+bias+relu(t2[64, 8], c0[8, 64]@(1, 8),
/// c1[64])". The letter is the kind of the buffer: temporary, argument, captured, constant (k), result or
/// packed. Strides follow the @ where they are not dense.
std::string describe(const Graph& graph, const Instruction& instruction);

}  // namespace tachy::detail
