#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

namespace tachy::rl {

/// The observations or actions that an environment allows, as in Gymnasium. A value is size() consecutive
/// floats: a choice is its number, and the parts of a dict or a tuple follow each other.
class Space {
 public:
  enum class Kind : uint8_t { box, bytes, discrete, multi_discrete, multi_binary, dict };
  struct Leaf;

  /// Real vectors between `low` and `high`, which may be infinite. `shape` is for images and the like; by
  /// default the space is flat. Throws, naming the dimension, if a bound is NaN or low is above high.
  static Space box(std::vector<float> low, std::vector<float> high, std::vector<int64_t> shape = {});
  /// A box of whole numbers from 0 to `high`, such as an image. Agents store them as bytes, and networks get
  /// them divided by `high`.
  static Space bytes(std::vector<int64_t> shape, int high = 255);
  /// The choices 0 .. count - 1.
  static Space discrete(int64_t count);
  /// One choice for each of `counts`.
  static Space multi_discrete(std::vector<int64_t> counts);
  /// `size` numbers that are each 0 or 1.
  static Space multi_binary(int64_t size);
  /// Named parts, in this order.
  static Space dict(const std::vector<std::pair<std::string, Space>>& named);
  /// A dict whose names are "0", "1" and so on.
  static Space tuple(const std::vector<Space>& spaces);

  Kind kind() const;
  /// Whether it is a single choice.
  bool is_discrete() const { return kind() == Kind::discrete; }
  /// The number of choices of a discrete space; 0 for any other.
  int64_t count() const;
  /// For each float of a value, the number of its choices; 0 for a float of a box.
  const std::vector<int64_t>& counts() const;
  /// The sum of counts(): the size of an action mask.
  int64_t mask_size() const;
  /// The number of floats in one value.
  int64_t size() const { return static_cast<int64_t>(low().size()); }
  /// The shape of a box; empty for a discrete space, and size() for any other.
  const std::vector<int64_t>& shape() const;
  const std::vector<float>& low() const;
  const std::vector<float>& high() const;
  /// The parts of a dict at any depth that are not dicts; none for any other space.
  const std::vector<Leaf>& parts() const;
  /// The parts() of a dict, or else the space itself.
  std::vector<Leaf> leaves() const;

  bool operator==(const Space& other) const;

 private:
  struct Data;

  explicit Space(Data data);

  std::shared_ptr<const Data> data_;
};

struct Space::Leaf {
  /// The names that lead to it, joined by dots; empty for a whole space.
  std::string name;
  /// The position of its first float in a value.
  int64_t offset;
  Space space;

  bool operator==(const Leaf&) const = default;
};

/// A short description, such as "Box(8)", "Discrete(4)" or "Dict(image: Bytes(84, 84, 4), speed: Box(1))".
std::string to_string(const Space& space);

}  // namespace tachy::rl
