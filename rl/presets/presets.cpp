#include <sstream>

#include <tachy/rl/train.h>

namespace tachy::rl {
namespace {

/// An algorithm, its tasks, and their options. They are tuned for wall time on a CPU, and docs/results.md has
/// what each reaches.
constexpr const char* kTable = R"(
sac Pendulum-v1
  steps=20000 net_arch=64,64 batch_size=128 learning_rate=1e-3

td3 Pendulum-v1
  steps=20000 net_arch=64,64 batch_size=128 learning_rate=2e-3 gamma=0.98 tau=0.01 noise_std=0.1
  learning_starts=1000

ddpg Pendulum-v1
  steps=20000 net_arch=64,64 batch_size=128 gamma=0.98 noise_std=0.1 learning_starts=1000

ppo Pendulum-v1
  steps=300000 n_envs=8 n_steps=256 batch_size=256 gamma=0.95 gae_lambda=0.9 learning_rate=2e-3
  normalize_obs=true normalize_reward=true learning_rate_schedule=linear

trpo Pendulum-v1
  steps=300000 n_envs=4 n_steps=512 batch_size=256 gamma=0.95 gae_lambda=0.9 n_critic_updates=5
  learning_rate=3e-3 cg_max_steps=10 normalize_obs=true normalize_reward=true

dqn CartPole-v1
  steps=150000 learning_rate=1e-3 batch_size=64 learning_starts=1000 target_update_interval=500
  train_freq=2 n_steps=5 double_q=true buffer_size=150000 learning_rate_schedule=linear

ppo CartPole-v1
  steps=100000 n_envs=8 n_steps=32 batch_size=256 gae_lambda=0.8 gamma=0.98 n_epochs=20
  learning_rate=1e-3 clip_range_schedule=linear learning_rate_schedule=linear

trpo CartPole-v1
  steps=150000 n_envs=4 n_steps=512 batch_size=256 n_critic_updates=5 normalize_obs=true
  normalize_reward=true

vpg CartPole-v1
  steps=200000 n_envs=8 n_steps=128 learning_rate=3e-3 n_critic_updates=10 critic_learning_rate=3e-3
  learning_rate_schedule=linear

dqn Acrobot-v1
  steps=100000 learning_rate=1e-3 batch_size=64 buffer_size=50000 target_update_interval=250 n_steps=3
  double_q=true exploration_final_eps=0.1 learning_rate_schedule=linear

ppo Acrobot-v1
  steps=200000 n_envs=16 n_steps=256 batch_size=256 gae_lambda=0.94 n_epochs=4 learning_rate=2e-3
  normalize_obs=true normalize_reward=true learning_rate_schedule=linear

trpo Acrobot-v1
  steps=100000 n_envs=2 n_steps=1024 normalize_obs=true normalize_reward=true

td3 MountainCarContinuous-v0
  steps=50000 net_arch=64,64 batch_size=128 noise_type=ornstein-uhlenbeck noise_std=0.5
  normalize_obs=true

ddpg MountainCarContinuous-v0
  steps=50000 net_arch=64,64 batch_size=128 noise_type=ornstein-uhlenbeck noise_std=0.5
  normalize_obs=true

dqn LunarLander-v3
  steps=800000 learning_rate=1.5e-3 batch_size=64 train_freq=2 buffer_size=30000 learning_starts=2000
  target_update_interval=250 n_steps=3 exploration_fraction=0.06 exploration_final_eps=0.1
  normalize_obs=true learning_rate_schedule=linear

ppo LunarLander-v3
  steps=800000 n_envs=16 n_steps=512 batch_size=256 gae_lambda=0.98 gamma=0.999 n_epochs=4
  learning_rate=2e-3 ent_coef=0.01 normalize_obs=true normalize_reward=true
  learning_rate_schedule=linear

sac LunarLanderContinuous-v3
  steps=150000 net_arch=64,64 batch_size=128 learning_rate=2e-3 learning_starts=5000 tau=0.02
  buffer_size=20000

td3 LunarLanderContinuous-v3
  steps=150000 net_arch=64,64 batch_size=128 learning_rate=2e-3 learning_starts=5000 tau=0.02
  buffer_size=30000 noise_std=0.3 n_steps=5 gamma=0.995 learning_rate_schedule=linear

ppo LunarLanderContinuous-v3
  steps=600000 n_envs=16 n_steps=512 batch_size=256 gae_lambda=0.98 gamma=0.999 n_epochs=4
  learning_rate=2e-3 ent_coef=0.01 normalize_obs=true normalize_reward=true
  learning_rate_schedule=linear

trpo LunarLanderContinuous-v3
  steps=800000 n_envs=8 n_steps=1024 batch_size=512 learning_rate=3e-3 n_critic_updates=5
  cg_max_steps=10 target_kl=0.02 kl_reduction=sum gae_lambda=0.98 gamma=0.995 normalize_obs=true
  normalize_reward=true

sac HalfCheetah-v5
  steps=1000000 net_arch=128,128 batch_size=128 learning_rate=1e-3 learning_starts=10000 tau=0.01
  normalize_obs=true checkpoint_every=250000

sac Hopper-v5,Walker2d-v5,Ant-v5
  steps=1000000 net_arch=128,128 batch_size=128 learning_rate=7e-4 learning_starts=10000
  normalize_obs=true learning_rate_schedule=linear checkpoint_every=250000

td3 HalfCheetah-v5,Hopper-v5,Walker2d-v5,Ant-v5
  steps=1000000 net_arch=128,128 batch_size=128 learning_rate=7e-4 learning_starts=10000 noise_std=0.1
  normalize_obs=true learning_rate_schedule=linear checkpoint_every=250000

ppo HalfCheetah-v5,Hopper-v5,Walker2d-v5,Ant-v5
  steps=1000000 n_envs=4 n_steps=512 batch_size=128 learning_rate=5e-4 log_std_init=-0.5
  normalize_obs=true normalize_reward=true learning_rate_schedule=linear
)";

std::vector<Preset> parsed(const char* table) {
  std::vector<Preset> all;
  std::istringstream words(table);
  size_t first = 0;  // of those that the options at hand are for
  for (std::string word, envs; words >> word;) {
    if (const size_t equals = word.find('='); equals != std::string::npos) {
      for (Preset& preset : std::span(all).subspan(first))
        preset.settings[word.substr(0, equals)] = word.substr(equals + 1);
    } else if (words >> envs) {
      first = all.size();
      std::istringstream ids(envs);
      for (std::string env; std::getline(ids, env, ',');)
        all.push_back({word, env, {{"eval_episodes", "100"}}});
    }
  }
  return all;
}

}  // namespace

const std::vector<Preset>& presets() {
  static const std::vector<Preset> kPresets = parsed(kTable);
  return kPresets;
}

}  // namespace tachy::rl
