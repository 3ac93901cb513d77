tachy_add_layer(rl
  agent.cpp
  algorithms.cpp
  check_env.cpp
  ddpg.cpp
  dqn.cpp
  env.cpp
  env_source.cpp
  evaluate.cpp
  network.cpp
  noise.cpp
  normalizer.cpp
  off_policy.cpp
  on_policy.cpp
  onnx.cpp
  policy.cpp
  ppo.cpp
  presets.cpp
  registry.cpp
  replay_buffer.cpp
  sac.cpp
  td3.cpp
  train.cpp
  trpo.cpp
  vpg.cpp
  detail/model_file.cpp
  detail/pending_steps.cpp
  detail/player.cpp
  detail/players.cpp
  detail/training.cpp
  envs/acrobot.cpp
  envs/cart_pole.cpp
  envs/lunar_lander.cpp
  envs/mountain_car.cpp
  envs/pendulum.cpp
  envs/detail/episode_guard.cpp
  envs/detail/lander_world.cpp
  envs/detail/leg_hinge.cpp
)
target_link_libraries(tachy_rl PUBLIC tachy::experiment PRIVATE box2d::box2d)
# Each has its own gravity and time limit.
set_source_files_properties(envs/acrobot.cpp envs/cart_pole.cpp envs/lunar_lander.cpp envs/mountain_car.cpp envs/pendulum.cpp
                            envs/detail/lander_world.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
