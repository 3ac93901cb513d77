// The parts of an exported C file around the ops: its comment, constants, scratch memory and entry point.

#include <fmt/ranges.h>
#include <xxhash.h>

#include <algorithm>

#include <tachy/core/compiler/arena.h>
#include <tachy/core/detail/fail.h>
#include <tachy/core/export/c/file.h>
#include <tachy/core/export/c/graph.h>
#include <tachy/core/export/c/ops.h>
#include <tachy/core/export/c/text.h>

namespace tachy::detail {
namespace c99 {
namespace {

/// More scratch memory than this is static. A microcontroller's stack has a few kilobytes.
constexpr size_t kLargestStack = 4096;
constexpr size_t kLineWidth = 110;
/// The text of the constants is written in pieces of about this size.
constexpr size_t kPieceBytes = 1 << 16;

/// A parameter of the entry point.
struct Parameter {
  std::string declaration() const {
    return fmt::format("{}{}* {}", is_input ? "const " : "", type_name(value.layout.dtype), name);
  }

  std::string name;
  /// The user's name, if C cannot have it.
  std::string given_name;
  Value value;
  bool is_input;
};

class File : public ExportedFile {
 public:
  File(Graph graph, const std::filesystem::path& path, const ExportOptions& options, const CEntryPoint& entry)
      : graph_(std::move(graph)),
        prefix_(identifier(path.stem().string())),
        entry_(fmt::format("{}_{}", prefix_, entry.verb)),
        has_size_macros_(entry.has_size_macros),
        is_header_(path.extension() == ".h"),
        metadata_(options.metadata),
        writer_(graph_, prefix_) {
    for (const Instruction& op : graph_.code) write_op(writer_, op);
    places_.resize(graph_.buffers.size());
    add_parameters("input", options.input_names, graph_.arguments);
    add_parameters("output", options.output_names, graph_.results);
    place_buffers();
  }

  void write(const Sink& sink) const override {
    const std::string code = writer_.functions() + entry_point();
    sink(comment());
    if (is_header_) sink(fmt::format("#ifndef {0}\n#define {0}\n\n", include_guard(code)));
    sink("#include <math.h>\n\n");
    if (has_size_macros_) sink(size_macros());
    for (const Value& constant : constants_) write_constant(sink, constant);
    sink(code);
    if (is_header_) sink("\n#endif\n");
  }

 private:
  /// Where a buffer starts: in which C array, and at which element.
  struct Place {
    std::string array;
    int64_t offset = 0;
    bool is_used = false;
  };

  /// It has a checksum, so a different export of the same name is an error, and is not skipped.
  std::string include_guard(const std::string& code) const {
    XXH64_hash_t checksum = XXH3_64bits(code.data(), code.size());
    for (const Value& constant : constants_) {
      const Buffer& buffer = graph_.buffers[constant.buffer];
      checksum = XXH3_64bits_withSeed(buffer.storage->data, buffer.bytes, checksum);
    }
    return fmt::format("TACHY_{}_{:016X}", prefix_, checksum);
  }

  void add_parameters(const std::string& kind, const std::vector<std::string>& names,
                      const std::vector<Value>& values) {
    const std::vector wanted = exported_names("export_c", names, values.size(), kind);
    for (size_t i = 0; i < values.size(); ++i) {
      const std::string& given = wanted[i];
      std::string name = identifier(given);
      if (is_reserved(name)) name = fmt::format("{}_{}", kind, name);
      // The entry point's other names have one of these beginnings, and never end in an underscore.
      if (!names.empty() && (name.starts_with(prefix_ + '_') || name.starts_with("scratch_"))) name += '_';
      while (!parameter_names_.insert(name).second) name += '_';
      parameters_.push_back({name, name == given ? "" : given, values[i], kind == "input"});
      places_[values[i].buffer].array = name;
    }
  }

  /// Names the constants that the calls read, and lays out the temporaries in one array for each type.
  void place_buffers() {
    std::map<DType, std::vector<Lifetime>> lifetimes;
    const std::vector<Call>& calls = writer_.calls();
    for (size_t i = 0; i < calls.size(); ++i) {
      for (const auto& [buffer, layout] : calls[i].operands) {
        if (layout.numel() == 0) continue;
        const bool is_first = !std::exchange(places_[buffer].is_used, true);
        const size_t count = graph_.buffers[buffer].bytes / size_of(layout.dtype);
        if (graph_.buffers[buffer].kind == Buffer::Kind::temporary) {
          Lifetime& lifetime =
              lifetimes.try_emplace(layout.dtype, graph_.buffers.size()).first->second[buffer];
          // An element counts as one unit of the arena's alignment, so that there is no padding.
          lifetime = {count * kAlignment, is_first ? i : lifetime.first, i};
        } else if (graph_.buffers[buffer].kind == Buffer::Kind::constant && is_first) {
          places_[buffer].array = fmt::format("{}_constant_{}", prefix_, constants_.size());
          constants_.push_back({buffer, Layout::dense({count}, layout.dtype)});
          constant_bytes_ += graph_.buffers[buffer].bytes;
        }
      }
    }
    for (const auto& [dtype, of_type] : lifetimes) {
      const ArenaPlan plan = plan_arena(of_type);
      const std::string name = fmt::format("scratch_{}", to_string(dtype));
      for (size_t buffer = 0; buffer < of_type.size(); ++buffer) {
        if (of_type[buffer].bytes > 0)
          places_[buffer] = {name, static_cast<int64_t>(plan.offsets[buffer] / kAlignment), true};
      }
      scratch_.push_back(fmt::format("{} {}[{}]", type_name(dtype), name, plan.bytes / kAlignment));
      scratch_bytes_ += plan.bytes / kAlignment * size_of(dtype);
    }
  }

  bool has_static_scratch() const { return scratch_bytes_ > kLargestStack; }

  std::string prototype() const {
    return fmt::format("void {}({})", entry_,
                       fmt::join(map_to_vector(parameters_, &Parameter::declaration), ", "));
  }

  std::string comment() const {
    std::string text = fmt::format(
        "/* Written by tachy. C99 that needs only math.h; do not compile it with -ffast-math.\n *\n *   "
        "{};\n *\n",
        prototype());
    for (const auto& [name, given_name, value, is_input] : parameters_) {
      text +=
          fmt::format(" * {}: {} {}{}\n", name, to_string(value.layout.dtype), to_string(value.layout.shape),
                      given_name.empty() ? "" : ", named " + comment_string(given_name));
    }
    text += fmt::format(
        " *\n * The arrays are in row-major order, and an output must not overlap another array.\n"
        " * Constants: {} bytes.\n * Scratch: {} bytes, {}.\n",
        constant_bytes_, scratch_bytes_,
        has_static_scratch() ? "static, so only one call may run at a time"
                             : "on the stack, so calls are reentrant");
    if (!metadata_.empty()) text += " *\n";
    for (const auto& [key, value] : metadata_)
      text += fmt::format(" * {}: {}\n", comment_string(key), comment_string(value));
    return text + " */\n\n";
  }

  std::string size_macros() const {
    std::string text;
    for (const auto& [name, given_name, value, is_input] : parameters_) {
      std::string macro =
          identifier(fmt::format("{}_{}_SIZE", prefix_, given_name.empty() ? name : given_name));
      for (char& c : macro) c = c >= 'a' && c <= 'z' ? static_cast<char>(c - 'a' + 'A') : c;
      text += fmt::format("#define {} {}\n", macro, value.layout.numel());
    }
    return text + '\n';
  }

  void write_constant(const Sink& sink, const Value& constant) const {
    const auto& [buffer, layout] = constant;
    std::string text = fmt::format("static const {} {}[{}] = {{", type_name(layout.dtype),
                                   places_[buffer].array, layout.numel());
    size_t line_start = 0;
    for (int64_t i = 0; i < layout.numel(); ++i) {
      const std::string literal = element_literal(graph_.buffers[buffer].storage->data, i, layout.dtype);
      if (i == 0 || text.size() - line_start + literal.size() >= kLineWidth) {
        if (text.size() >= kPieceBytes) sink(std::exchange(text, {}));
        line_start = text.size();
        text += "\n ";
      }
      ((text += ' ') += literal) += ',';
    }
    sink(text + "\n};\n\n");
  }

  /// An operand without elements is never read, and gets a null pointer.
  std::string address_of(const Value& value) const {
    if (value.layout.numel() == 0) return "0";
    const int64_t offset = places_[value.buffer].offset + value.layout.offset;
    return plus(places_[value.buffer].array, offset == 0 ? "" : std::to_string(offset));
  }

  std::string entry_point() const {
    std::string text = is_header_
                           ? "#ifdef __GNUC__\n__attribute__((unused))\n#endif\nstatic inline "
                           : fmt::format("#ifdef __cplusplus\nextern \"C\"\n#endif\n{};\n\n", prototype());
    text += prototype() + " {\n";
    // Compilers cannot always see that scratch is written before it is read, so on the stack it is cleared.
    for (const std::string& array : scratch_)
      text +=
          has_static_scratch() ? fmt::format("  static {};\n", array) : fmt::format("  {} = {{0}};\n", array);
    for (const Parameter& parameter : parameters_) {
      if (!places_[parameter.value.buffer].is_used) text += fmt::format("  (void){};\n", parameter.name);
    }
    for (const auto& [function, operands] : writer_.calls()) {
      text += fmt::format(
          "  {}({});\n", function,
          fmt::join(map_to_vector(operands, [&](const Value& x) { return address_of(x); }), ", "));
    }
    return text + "}\n";
  }

  Graph graph_;
  std::string prefix_;
  std::string entry_;
  bool has_size_macros_;
  bool is_header_;
  std::map<std::string, std::string> metadata_;
  Writer writer_;
  std::vector<Parameter> parameters_;
  std::set<std::string> parameter_names_;
  std::vector<Place> places_;
  std::vector<Value> constants_;
  size_t constant_bytes_ = 0;
  /// The declarations of the arrays of temporaries.
  std::vector<std::string> scratch_;
  size_t scratch_bytes_ = 0;
};

}  // namespace
}  // namespace c99

bool is_c_file(const std::filesystem::path& path) {
  return path.extension() == ".c" || path.extension() == ".h";
}

std::unique_ptr<ExportedFile> c_source(const TensorFunction& function,
                                       const std::vector<Tensor>& example_inputs,
                                       const std::filesystem::path& path, const ExportOptions& options,
                                       const CEntryPoint& entry) {
  if (!is_c_file(path))
    refuse("export_c: the file's name must end in .c or .h, and it is '{}'", path.string());
  return std::make_unique<c99::File>(c99::record_graph(function, example_inputs), path, options, entry);
}

}  // namespace tachy::detail

void tachy::export_c(const TensorFunction& function, const std::vector<Tensor>& example_inputs,
                     const std::filesystem::path& path, const ExportOptions& options) {
  detail::c_source(function, example_inputs, path, options)->save(path);
}
