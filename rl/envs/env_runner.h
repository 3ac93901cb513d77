#pragma once

#include <tachy/rl/envs/slot.h>
#include <tachy/rl/vector_env.h>

namespace tachy::rl::detail {

/// Steps one VectorEnv, and keeps its slots. It resets each environment after its episode, and throws on a
/// NaN or an infinity. An exception from the environments abandons the episodes of all.
class EnvRunner {
 public:
  /// `slots` are from make_slots(), one for each environment. If their rows have masks, a masked action is an
  /// error, and so is an environment that is known to have no masks.
  EnvRunner(VectorEnv& env, std::span<Slot> slots);

  /// The slots for `count` environments like those of `prototype`.
  static std::vector<Slot> make_slots(const VectorEnv& prototype, int64_t count, uint64_t seed,
                                      const std::string& step_name, bool uses_masks);
  /// Prepares `env` to give masks. Throws if it is known to have none.
  static void require_masks(VectorEnv& env);

  VectorEnv& env() const { return *env_; }
  /// Null unless the environments are implemented in another language.
  ExternalEnv* external() const { return external_; }
  std::span<Slot> slots() const { return slots_; }

  /// Resets the environments that are due for it.
  void start_episodes();
  /// Applies a row of `actions` to each environment. Call start_episodes() first.
  void step(std::span<const float> actions);
  void abandon_episodes();

  std::string save_state(int64_t env) const;
  /// Restores the environments to the slots' loaded state: from their own, or else by a replay if the batch
  /// is one Env that allows it. Returns whether that was exact. If not, new episodes start.
  bool restore();

  /// The info "is_success" of that environment's latest step, if it has one.
  std::optional<bool> success(int64_t env) const;

 private:
  EnvArrays arrays() { return {observations_, rewards_, terminated_, truncated_, waiting_}; }
  bool load_states();
  /// Replays the loaded episode from its reset. Returns whether that reaches the loaded observation.
  bool replay();
  void check_action(const Slot& slot, std::span<const float> action) const;
  /// Checks what the latest step wrote for one environment, and fills its slot's row.
  StepResult read_step(int64_t env);
  void read_row(int64_t env, const Outcome& outcome, std::string_view source);
  void read_mask(int64_t env, const Outcome& outcome, std::span<float> mask) const;

  VectorEnv* env_;
  ExternalEnv* external_;
  std::span<Slot> slots_;
  Space observation_space_;
  Space action_space_;
  size_t observation_size_;
  size_t action_size_;
  std::vector<float> observations_;
  std::vector<double> rewards_;
  std::vector<uint8_t> terminated_;
  std::vector<uint8_t> truncated_;
  std::vector<uint8_t> waiting_;
  std::vector<uint8_t> which_;
  std::vector<uint64_t> seeds_;
  std::vector<StepResult> results_;
};

/// Throws unless the environments of `batch` have the spaces of `first`. They are numbered from `index`.
void require_same_spaces(const VectorEnv& batch, const VectorEnv& first, int64_t index);

}  // namespace tachy::rl::detail
