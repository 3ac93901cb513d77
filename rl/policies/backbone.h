#pragma once

#include <optional>

#include <tachy/nn/sequence_layers.h>
#include <tachy/rl/encoder.h>
#include <tachy/rl/network.h>

namespace tachy::rl::detail {

/// The value of the option `encoder` for one that has a maker and no name.
inline constexpr const char* kCustomEncoder = "custom";

bool is_built_in_encoder(const std::string& name);
/// Calls `own`, or else makes the encoder that `options` name. There is none if that has nothing to learn.
std::optional<Encoder> make_encoder(const Space& observations, const BackboneOptions& options,
                                    const EncoderMaker& own, const Rng& rng);

/// An LSTM or a GRU that reads its state from rows of inputs.
class RecurrentCore {
 public:
  /// A row has its episode-start flag at `start_offset`, and this core's state at `state_offset`.
  RecurrentCore(int64_t inputs, const BackboneOptions& options, int64_t start_offset, int64_t state_offset,
                const Rng& rng);

  /// The outputs for `features`, which have one batch axis, and the state after each sequence of `rows`.
  std::pair<Tensor, Tensor> operator()(const Tensor& features, const Tensor& rows) const;
  const nn::Module& module() const;
  int64_t state_size() const { return (lstm_ ? 2 : 1) * layers_ * hidden_; }
  int64_t end_offset() const { return state_offset_ + state_size(); }

 private:
  int64_t layers_;
  int64_t hidden_;
  int64_t start_offset_;
  int64_t state_offset_;
  std::optional<nn::Lstm> lstm_;
  std::optional<nn::Gru> gru_;
};

/// What a Network does before its head: it preprocesses a row's observation, encodes it, and passes it
/// through a recurrent core. Copies share the modules.
struct Backbone {
  /// With neither an encoder nor a core.
  explicit Backbone(Space space, int64_t masks = 0);
  /// Likewise, for observations as the spec describes them.
  static Backbone for_spec(const NetworkSpec& spec);

  /// Adds the encoder that the options name, or `own`, and refuses one that does not give [batch, features].
  void add_encoder(const BackboneOptions& given, const EncoderMaker& own, const Rng& rng);
  /// Adds the core that the options name, if any. Its state follows `earlier_state` floats of other cores'.
  void add_core(int64_t earlier_state, const Rng& rng);
  /// A copy whose modules belong to another network.
  Backbone borrowed(bool with_core) const;

  /// Throws unless the last axis of `rows` fits.
  void check(const Tensor& rows) const;
  /// The encoder's features, with one batch axis.
  Tensor encode(const Tensor& rows) const;
  /// The shape of what the head gets for one row.
  Shape output_shape() const;
  /// The floats of a row that this backbone reads.
  int64_t row_size() const { return core ? core->end_offset() : observations.size() + mask_size; }

  Space observations;
  int64_t mask_size;
  BackboneOptions options = {};
  std::optional<Encoder> encoder = {};
  std::shared_ptr<const RecurrentCore> core = {};
  /// What encode() gives for one row.
  Shape encoded_shape;
  bool owns_encoder = true;
  bool owns_core = true;
  /// Whether encode() passes gradients to the encoder.
  bool trains_encoder = true;
};

}  // namespace tachy::rl::detail
