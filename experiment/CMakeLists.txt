tachy_add_layer(experiment)
target_link_libraries(tachy_experiment PUBLIC tachy::nn PRIVATE tomlplusplus::tomlplusplus nlohmann_json::nlohmann_json
                                                        xxHash::xxhash isal::isal)
target_include_directories(tachy_experiment SYSTEM PRIVATE ${PROTOZERO_INCLUDE_DIR})
