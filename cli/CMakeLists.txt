find_package(CLI11 2.1 REQUIRED)
find_package(nlohmann_json 3.9 REQUIRED)

add_executable(tachy_cli check.cpp commands.cpp info.cpp main.cpp)
tachy_configure(tachy_cli)
# Nothing here is hot, and the two header libraries take most of a minute to optimise.
target_compile_options(tachy_cli PRIVATE -O0)
target_compile_definitions(tachy_cli PRIVATE TACHY_VERSION="${PROJECT_VERSION}")
target_link_libraries(tachy_cli PRIVATE tachy::check CLI11::CLI11 fmt::fmt nlohmann_json::nlohmann_json)
set_target_properties(tachy_cli PROPERTIES OUTPUT_NAME tachy RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
