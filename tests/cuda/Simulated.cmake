# The CUDA back end on the simulator: its unmodified sources, with the kernels compiled as C++.

function(tachy_add_simulated_objects name)
  add_library(${name} OBJECT ${ARGN})
  set_source_files_properties(${ARGN} PROPERTIES LANGUAGE CXX)
  tachy_configure_library(${name})
  target_compile_options(${name} PRIVATE -O1 -fno-strict-aliasing -Wno-unknown-pragmas)
  target_include_directories(${name} SYSTEM PRIVATE ${CUDNN_INCLUDE_DIR})
  target_link_libraries(${name} PRIVATE tachy_simulator)
endfunction()

function(tachy_add_simulated_module name)
  add_library(${name} MODULE ${ARGN})
  tachy_configure_library(${name})
  target_link_libraries(${name} PRIVATE tachy_simulator tachy::core CUDA::cublas CUDA::cublasLt tachy_cudnn)
  set_target_properties(${name} PROPERTIES LINKER_LANGUAGE CXX)
endfunction()

tachy_add_simulated_objects(simulated_kernels ${TACHY_CUDA_KERNELS})
tachy_unity_build(simulated_kernels)
set(simulated_objects $<TARGET_OBJECTS:simulated_kernels> $<TARGET_OBJECTS:tachy_cuda_host>)
tachy_add_simulated_module(simulated_cuda ${simulated_objects})

set(fallback "without a CUDA graph")
foreach(order forward reverse)
  tachy_add_simulated_test(cuda_check_${order} simulated_cuda ${order} tachy_cli check FAIL ${fallback} COST 45)
endforeach()
if(NOT TACHY_SANITIZE)
  # The op table alone, for a quick test of a new op.
  tachy_add_simulated_test(cuda_ops simulated_cuda forward tachy_cli check --only ops FAIL ${fallback})
endif()
tachy_add_simulated_test(cuda simulated_cuda reverse cuda_tests FAIL ${fallback} COST 55)

# These tests count the simulator's calls, or make it fail.
tachy_add_test_program(simulated_cuda_tests simulated/*.cpp LIBRARIES tachy::tachy tachy_simulator nlohmann_json::nlohmann_json)
target_compile_definitions(simulated_cuda_tests PRIVATE TACHY_PROGRAM="$<TARGET_FILE:tachy_cli>"
                                                        TACHY_CUDNN_LIBRARY="${CUDNN_LIBRARY}")
tachy_add_simulated_test(cuda_simulated simulated_cuda forward simulated_cuda_tests NEEDS tachy_cli COST 55)
