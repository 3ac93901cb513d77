#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace tachy::detail {

/// "; did you mean 'relu'?" if `name` looks like a typo for one of `valid`; otherwise empty.
std::string suggestion(std::string_view name, const std::vector<std::string>& valid);

/// Throws an InputError such as: unknown activation 'rleu'; did you mean 'relu'? (known: relu, tanh)
[[noreturn]] void refuse_name(std::string_view kind, std::string_view name,
                              const std::vector<std::string>& valid);

/// The position of `name` in `valid`, or throws as refuse_name() does.
size_t index_of_name(std::string_view kind, std::string_view name, const std::vector<std::string>& valid);

/// An option as the user would write it: `image_size` or `eval_split='none'`, and on the command line
/// `--image-size` or `--eval-split none`. The value "true" stands for a switch.
std::string option_name(std::string_view name, std::string_view value = {});

/// A scope in which option_name() returns command-line flags on this thread.
class SpellAsFlags {
 public:
  SpellAsFlags();
  ~SpellAsFlags();
  SpellAsFlags(const SpellAsFlags&) = delete;
  SpellAsFlags& operator=(const SpellAsFlags&) = delete;
};

/// Whether `text` is valid UTF-8, as JSON and TOML require. File names may not be.
bool is_utf8(const std::string& text);

}  // namespace tachy::detail
