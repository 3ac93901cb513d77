tachy_add_layer(core)
target_link_libraries(tachy_core PRIVATE tachy_cpu tachy_simd nlohmann_json::nlohmann_json xxHash::xxhash ${CMAKE_DL_LIBS})
target_include_directories(tachy_core SYSTEM PRIVATE ${PROTOZERO_INCLUDE_DIR})
set_source_files_properties(export/onnx/graph.cpp PROPERTIES COMPILE_DEFINITIONS TACHY_VERSION="${PROJECT_VERSION}")
set_source_files_properties(cuda.cpp PROPERTIES COMPILE_DEFINITIONS TACHY_CUDA_MAJOR="${CUDAToolkit_VERSION_MAJOR}")
# A consumer's targets have the modules built. tachy's own do not: the modules link core, and the rest need not wait for nvcc.
target_link_libraries(tachy_core INTERFACE
  $<BUILD_INTERFACE:$<$<NOT:$<BOOL:$<TARGET_PROPERTY:TACHY_OWN>>>:tachy_modules>>)
