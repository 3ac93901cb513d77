// The stored policies of tests/golden/make_policies.py, as they are and with edited metadata.

#include <tachy/rl/policy.h>

#include "support/files.h"
#include "support/tensors.h"

namespace tachy::testing {
namespace {

std::filesystem::path stored_policy(const std::string& name) {
  return golden("policies-v2/" + name + ".safetensors");
}

TEST_CASE("model files of format 2 with encoders, memory and masks give their recorded actions") {
  const NamedTensors episodes = load_safetensors(stored_policy("episodes")).tensors;
  for (const std::string name : {"pixels-lstm", "gru-sde", "quantiles", "renorm"}) {
    CAPTURE(name);
    const auto policy = rl::load_policy(stored_policy(name));
    const Tensor& actions = episodes.at(name + ".actions");
    const Tensor& masks = episodes.at(name + ".masks");
    CHECK(any(actions != actions[0]).item<bool>());
    CHECK(policy->uses_masks() == (masks.numel() > 0));
    std::vector<float> state(policy->state_size());
    std::vector<float> action(policy->action_space().size());
    for (int64_t step = 0; step < actions.size(0); ++step) {
      const std::vector mask = masks[step].to_vector<float>();
      policy->predict(episodes.at(name + ".observations")[step].to_vector<float>(), action,
                      {.action_mask = mask, .state = state});
      check_close(Tensor::from(action), actions[step], 1e-5);
    }
  }
}

// An attempt to allocate any of the large sizes would give another message.
TEST_CASE("a model file with edited metadata is refused before its sizes are allocated") {
  struct Edit {
    std::string policy, key, old_text, new_text, message;
  };
  const std::string pixels = "pixels-lstm";
  const Scratch folder;
  for (const Edit& edit : std::vector<Edit>{
           {pixels, "backbone.features_dim", "4", "4000000000", "describes [4000000000, 128]"},
           {pixels, "backbone.lstm_hidden_size", "4", "4000000000000000000", "backbone.lstm_hidden_size is"},
           {pixels, "backbone.lstm_hidden_size", "4", "-4", "lstm_hidden_size must be"},
           {pixels, "backbone.n_lstm_layers", "2", "100", "'actor.core.weight_ih_l2' is missing"},
           {pixels, "backbone.recurrent", "lstm", "gru", "[16, 10], and the metadata describes [12, 10]"},
           {pixels, "backbone.recurrent", "lstm", "rnn", "unknown recurrent layer 'rnn'"},
           {pixels, "backbone.encoder", "auto", "impala", "'actor.encoder.0.convs.1.weight' has shape"},
           {pixels, "backbone.encoder", "auto", "vit", "unknown encoder 'vit'"},
           {pixels, "backbone.layer_norm", "true", "false", "is unexpected"},
           {pixels, "action_masks", "true", "perhaps", "action_masks"},
           {pixels, "observation_space", "[4,4,1]", "[10000,10000,1]", "too large for the file's tensors"},
           {pixels, "observation_space", "[4,4,1]", "[4294967296,4294967296,1]", "too large"},
           {pixels, "observation_space", "[4,4,1]", "[8,8,1]", "the metadata describes [4, 512]"},
           {pixels, "observation_space", "[4,4,1]", "[4,-4,1]", "is empty"},
           {pixels, "observation_space", "[4,4,1]", "[4,1e300,1]", "not a list of whole numbers"},
           {pixels, "observation_space", "255", "4294967551", "'high' is not a byte"},
           {pixels, "observation_space", R"("type":"box")", R"("type":"discrete","counts":[16000000])",
            "choices are too many"},
           {pixels, "observation_space", "bytes", "text", "unknown space 'text'"},
           {pixels, "observation_space", "]", "", "its observation_space is damaged"},
           {pixels, "observation_space", "speed", "kind", "'kind' is empty or taken"},
           {pixels, "action_space", "[2]", "[100000000]", "too large for the file's tensors"},
           {pixels, "action_space", "[3,2]", "[16000000,2]", "does not have the file's bounds"},
           {pixels, "action_space", "multi_discrete", "multi_binary", "are not those of MultiBinary(2)"},
           {pixels, "observation_parts", "[4, 4, 1]", "[4, 4000000000, 1]", "observation_parts are damaged"},
           {pixels, "observation_parts", R"("counts": [3])", R"("counts": [3000000000])", "do not fit"},
           {pixels, "observation_parts", "uint8", "object", "unknown type 'object'"},
           {pixels, "action_parts", "[3, 2]", "[2, 3]", "do not fit"},
           {pixels, "action_parts", "[0, 0]", "[0]", "a count and a start for each element"},
           {"gru-sde", "observation_shape", "3", "100000000", "its observation_shape is damaged"},
           {"gru-sde", "action_masks", "", "true", "its actions are Box(3)"},
           {"gru-sde", "use_sde", "true", "false", "'log_std' is missing"},
           {"quantiles", "n_quantiles", "3", "16000000", "the metadata describes [96000000, 8]"},
           {"quantiles", "n_quantiles", "3", "0", "n_quantiles must be"},
           {"quantiles", "value_outputs", "3", "3000000000", "value_outputs (3000000000) must divide"},
           {"quantiles", "value_outputs", "3", "6", "'value.layers.1.bias' has shape"},
           {"renorm", "batch_renorm", "true", "false", "is unexpected"}}) {
    INFO(edit.key, ": ", edit.new_text);
    TensorFile file = load_safetensors(stored_policy(edit.policy));
    file.metadata.erase("checksum");
    std::string& text = file.metadata[edit.key];
    REQUIRE(text.find(edit.old_text) != std::string::npos);
    text.replace(text.find(edit.old_text), edit.old_text.size(), edit.new_text);
    save_safetensors(folder / "edited", file);
    CHECK_ERROR(rl::load_policy(folder / "edited"), edit.message);
  }
}

}  // namespace
}  // namespace tachy::testing
