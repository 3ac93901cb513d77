# The back end's own sources, with its kernels compiled as C++, on the simulator.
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

# tachy_add_simulated_test(NAME MODULE ORDER COMMAND...). Without the allocator's cache, ASan sees each tensor's ends.
function(tachy_add_simulated_test name module order)
  add_test(NAME ${name} COMMAND ${ARGN})
  set(environment TACHY_CUDA_MODULE=$<TARGET_FILE:${module}> TACHY_SIMULATOR_ORDER=${order}
                  TACHY_SIMULATOR_DEVICES=3 XDG_CACHE_HOME=${CMAKE_CURRENT_BINARY_DIR}/cache)
  if(order STREQUAL reverse)
    list(APPEND environment TACHY_SIMULATOR_SM=80)  # which has fused Winograd
  endif()
  if(ARGN MATCHES "^tachy_cli;")
    list(APPEND environment TACHY_CUDA_CACHE=off)
  endif()
  set_tests_properties(${name} PROPERTIES ENVIRONMENT "${environment}")
endfunction()

tachy_add_simulated_objects(simulated_kernels ${TACHY_CUDA_KERNELS})
set(simulated_objects $<TARGET_OBJECTS:simulated_kernels> $<TARGET_OBJECTS:tachy_cuda_host>)
tachy_add_simulated_module(simulated_cuda ${simulated_objects})

# These hold for any GPU, and scripts/gpu-check runs them on a real one.
add_executable(cuda_tests compile_test.cpp images_test.cpp tensors_test.cpp ../nn/extremes_test.cpp)
tachy_configure(cuda_tests)
target_link_libraries(cuda_tests PRIVATE tachy_test_support tachy::tachy)
set_target_properties(cuda_tests PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

# These count the simulator's calls, or make it fail.
add_executable(simulated_cuda_tests simulated/auto_device_test.cpp simulated/cli_test.cpp simulated/host_test.cpp
                                    simulated/libraries_test.cpp)
tachy_configure(simulated_cuda_tests)
target_compile_definitions(simulated_cuda_tests PRIVATE TACHY_PROGRAM="$<TARGET_FILE:tachy_cli>"
                                                        TACHY_CUDNN_LIBRARY="${CUDNN_LIBRARY}")
target_link_libraries(simulated_cuda_tests PRIVATE tachy_test_support tachy::tachy tachy_simulator
                                                   nlohmann_json::nlohmann_json)

foreach(order forward reverse)
  tachy_add_simulated_test(cuda_check_${order} simulated_cuda ${order} tachy_cli check)
endforeach()
tachy_add_simulated_test(cuda simulated_cuda reverse cuda_tests)
set_tests_properties(cuda_check_forward cuda_check_reverse cuda PROPERTIES FAIL_REGULAR_EXPRESSION "without a CUDA graph")
tachy_add_simulated_test(cuda_simulated simulated_cuda forward simulated_cuda_tests)

if(NOT TACHY_SANITIZE)
  # The real module finds all its symbols, and gets as far as asking for a GPU.
  add_test(NAME cuda_module COMMAND tachy_cli info)
  set_tests_properties(cuda_module PROPERTIES
    ENVIRONMENT "TACHY_CUDA_MODULE=$<TARGET_FILE:tachy_cuda>;CUDA_VISIBLE_DEVICES=-1"
    PASS_REGULAR_EXPRESSION "built, but (cudaGetDeviceCount failed|the driver finds no GPU)")
  include(Faults.cmake)
  if(TACHY_PYTHON)
    tachy_add_simulated_test(cuda_python simulated_cuda forward ${Python_EXECUTABLE} -B -m pytest -q -p no:cacheprovider
                             ${CMAKE_CURRENT_SOURCE_DIR}/python_test.py)
    set_property(TEST cuda_python APPEND PROPERTY ENVIRONMENT PYTHONPATH=${PROJECT_BINARY_DIR}/package
                                                              CUDNN_LIBRARY=${CUDNN_LIBRARY})
  endif()
endif()

if(TARGET tachy_gpu_bench)
  add_custom_target(gpu_check_programs DEPENDS tachy_cli tachy_cuda cuda_tests tachy_gpu_bench tachy_gpu_probe)
  find_package(Python3 COMPONENTS Interpreter)
  if(Python3_FOUND)
    tachy_add_simulated_test(gpu_check simulated_cuda forward ${Python3_EXECUTABLE} -B
                             ${CMAKE_CURRENT_SOURCE_DIR}/gpu_check_test.py ${PROJECT_BINARY_DIR})
  endif()
endif()
