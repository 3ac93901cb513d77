file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
tachy_add_layer(rl ${sources})
target_link_libraries(tachy_rl PUBLIC tachy::experiment PRIVATE box2d::box2d nlohmann_json::nlohmann_json)
# Each has its own gravity and time limit.
set_source_files_properties(envs/acrobot.cpp envs/cart_pole.cpp envs/lunar_lander.cpp envs/mountain_car.cpp envs/pendulum.cpp
                            envs/detail/lander_world.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
