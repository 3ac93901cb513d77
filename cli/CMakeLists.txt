# Nothing here is hot, and CLI11 and nlohmann/json take most of a minute to optimise.
tachy_add_layer(commands UNOPTIMISED)
target_compile_definitions(tachy_commands PRIVATE TACHY_VERSION="${PROJECT_VERSION}")
target_link_libraries(tachy_commands PUBLIC tachy::check PRIVATE CLI11::CLI11 nlohmann_json::nlohmann_json)

add_executable(tachy_cli main.cpp)
tachy_configure(tachy_cli)
target_link_libraries(tachy_cli PRIVATE tachy::commands)
if(TARGET tachy_mpi)
  add_dependencies(tachy_cli tachy_mpi)
endif()
set_target_properties(tachy_cli PROPERTIES OUTPUT_NAME tachy RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
