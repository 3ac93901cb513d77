file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
tachy_add_layer(core ${sources})
target_link_libraries(tachy_core PRIVATE tachy_cpu nlohmann_json::nlohmann_json xxHash::xxhash ${CMAKE_DL_LIBS})
set_source_files_properties(cuda.cpp PROPERTIES COMPILE_DEFINITIONS TACHY_CUDA_MAJOR="${CUDAToolkit_VERSION_MAJOR}")
# Not for tachy's own targets: the modules link core themselves, and the rest need not wait for nvcc.
target_link_libraries(tachy_core INTERFACE
  $<BUILD_INTERFACE:$<$<NOT:$<BOOL:$<TARGET_PROPERTY:TACHY_OWN>>>:tachy_modules>>)
