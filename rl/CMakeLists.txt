file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
tachy_add_layer(rl ${sources})
target_link_libraries(tachy_rl PUBLIC tachy::experiment PRIVATE box2d::box2d nlohmann_json::nlohmann_json)
# Each has its own gravity and time limit.
file(GLOB native envs/native/*.cpp)
set_source_files_properties(${native} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
