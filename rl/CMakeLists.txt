find_package(box2d 2.4.1 REQUIRED)

tachy_add_layer(rl
  agent.cpp
  check_env.cpp
  env.cpp
  evaluate.cpp
  policy.cpp
  presets.cpp
  registry.cpp
  replay_buffer.cpp
  sac.cpp
  train.cpp
  detail/player.cpp
  envs/lunar_lander.cpp
  envs/pendulum.cpp
  envs/detail/episode_guard.cpp
  envs/detail/lander_world.cpp
  envs/detail/leg_hinge.cpp
)
target_link_libraries(tachy_rl PUBLIC tachy::experiment PRIVATE box2d::box2d)
