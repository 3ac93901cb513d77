tachy_add_layer(rl)
target_link_libraries(tachy_rl PUBLIC tachy::experiment PRIVATE box2d::box2d nlohmann_json::nlohmann_json)
# The native environments share the names of their constants, such as gravity, so they cannot share a unity file.
file(GLOB native envs/native/*.cpp)
set_source_files_properties(${native} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

# Embeds each preset as a raw string. Adding or editing one makes CMake run again.
file(GLOB_RECURSE preset_files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} presets/*.toml)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${preset_files})
set(embedded "")
foreach(path IN LISTS preset_files)
  file(READ ${path} text)
  string(APPEND embedded "parse_preset(\"rl/${path}\", R\"toml(${text})toml\"),\n")
endforeach()
file(CONFIGURE OUTPUT embedded_presets.inc CONTENT "@embedded@" @ONLY)
set_source_files_properties(presets/presets.cpp PROPERTIES INCLUDE_DIRECTORIES ${CMAKE_CURRENT_BINARY_DIR})
