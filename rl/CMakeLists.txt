find_package(box2d 2.4.1 REQUIRED)

tachy_add_layer(rl
  check_env.cpp
  env.cpp
  registry.cpp
  envs/lunar_lander.cpp
  envs/pendulum.cpp
  envs/detail/episode_guard.cpp
  envs/detail/lander_world.cpp
  envs/detail/leg_hinge.cpp
)
target_link_libraries(tachy_rl PUBLIC tachy::core PRIVATE box2d::box2d)
