#include <tachy/core/autodiff.h>
#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/names.h>
#include <tachy/core/ops.h>
#include <tachy/rl/envs/space_values.h>
#include <tachy/rl/policies/backbone.h>

namespace tachy::rl::detail {

using tachy::detail::refuse;

RecurrentCore::RecurrentCore(int64_t inputs, const BackboneOptions& options, int64_t start_offset,
                             int64_t state_offset, const Rng& rng)
    : layers_(options.n_lstm_layers),
      hidden_(options.lstm_hidden_size),
      start_offset_(start_offset),
      state_offset_(state_offset) {
  const nn::RecurrentOptions layers{.layers = layers_};
  if (options.recurrent == "lstm") lstm_.emplace(inputs, hidden_, rng, layers);
  if (options.recurrent == "gru") gru_.emplace(inputs, hidden_, rng, layers);
}

const nn::Module& RecurrentCore::module() const {
  if (lstm_) return *lstm_;
  return *gru_;
}

std::pair<Tensor, Tensor> RecurrentCore::operator()(const Tensor& features, const Tensor& rows) const {
  const int64_t length = rows.rank() == 3 ? rows.size(1) : 1;
  const int64_t batch = features.size(0) / length;
  const Tensor sequences = reshape(rows, {batch, length, rows.size(-1)});
  const Tensor starts = transpose(squeeze(slice(sequences, 2, start_offset_, start_offset_ + 1), 2));
  const Tensor first = slice(slice(sequences, 1, 0, 1), 2, state_offset_, end_offset());
  // For an LSTM, the hidden states of all layers and then their cell states.
  const Tensor state = transpose(reshape(first, {batch, state_size() / hidden_, hidden_}), 0, 1);
  const Tensor x = transpose(reshape(features, {batch, length, features.size(1)}), 0, 1);
  Tensor outputs;
  Tensor next;
  if (lstm_) {
    const auto [all, last] = (*lstm_)(x, {slice(state, 0, 0, layers_), slice(state, 0, layers_)}, starts);
    outputs = all;
    next = concatenate({last.first, last.second});
  } else {
    std::tie(outputs, next) = (*gru_)(x, state, starts);
  }
  return {reshape(transpose(outputs, 0, 1), {batch * length, hidden_}),
          reshape(transpose(next, 0, 1), {batch, state_size()})};
}

Backbone::Backbone(Space space, int64_t masks) : observations(std::move(space)), mask_size(masks) {
  encoded_shape = encode(zeros({1, observations.size()})).shape();
  encoded_shape.erase(0);
}

Backbone Backbone::for_spec(const NetworkSpec& spec) {
  const Shape& shape = spec.observation;
  return Backbone(spec.is_one_hot ? Space::discrete(shape.numel())
                                  : unbounded_box({shape.begin(), shape.end()}));
}

void Backbone::add_encoder(const BackboneOptions& given, const EncoderMaker& own, const Rng& rng) {
  options = given;
  encoder = make_encoder(observations, options, own, rng);
  if (!encoder) options.encoder = "mlp";
  if (!encoder) return;
  if (own && is_built_in_encoder(options.encoder)) options.encoder = kCustomEncoder;
  const NoGrad no_history;
  const nn::InMode mode(encoder->module(), false);
  try {
    encoded_shape = encode(zeros({2, observations.size()}, DType::float32, rng.state().device())).shape();
  } catch (const InputError& error) {
    refuse("the encoder fails on two observations of {}: {}", to_string(observations), error.what());
  }
  if (encoded_shape.rank() != 2 || encoded_shape[0] != 2 || encoded_shape[1] == 0)
    refuse("an encoder must give [batch, features], and for two observations it gave {}",
           to_string(encoded_shape));
  encoded_shape.erase(0);
}

void Backbone::add_core(int64_t earlier_state, const Rng& rng) {
  if (tachy::detail::index_of_name("recurrent layer", options.recurrent, {"none", "lstm", "gru"}) == 0)
    return;
  const int64_t start = observations.size() + mask_size;
  core =
      std::make_shared<RecurrentCore>(encoded_shape.numel(), options, start, start + 1 + earlier_state, rng);
  owns_core = true;
}

Backbone Backbone::borrowed(bool with_core) const {
  Backbone copy = *this;
  copy.owns_encoder = copy.owns_core = false;
  if (!with_core) copy.core = nullptr;
  return copy;
}

// With memory, a row also has the states of an agent's other networks.
void Backbone::check(const Tensor& rows) const {
  if (rows.rank() > 0 && (core ? rows.size(-1) >= row_size() : rows.size(-1) == row_size())) return;
  refuse("observations of shape {} do not fit a network for {}{}{}", to_string(rows.shape()),
         to_string(observations), mask_size > 0 ? " with an action mask" : "",
         core ? " with a recurrent state" : "");
}

Tensor Backbone::encode(const Tensor& rows) const {
  const std::vector<Tensor> leaves = preprocess(observations, rows);
  if (!encoder) return Encoder::joined(leaves);
  const Tensor features = (*encoder)(observations, leaves).to(DType::float32);
  return trains_encoder ? features : detach(features);
}

Shape Backbone::output_shape() const { return core ? Shape(options.lstm_hidden_size) : encoded_shape; }

}  // namespace tachy::rl::detail
