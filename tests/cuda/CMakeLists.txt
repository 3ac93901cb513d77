# These tests hold on any GPU. They run on the simulator here, and on a real GPU in scripts/gpu-check.
tachy_add_test_program(cuda_tests *_test.cpp ../nn/extremes_test.cpp LIBRARIES tachy::tachy)
set_target_properties(cuda_tests PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

if(TACHY_NVCC)
  # The real module resolves all its symbols, and gets as far as asking for a GPU.
  tachy_add_test(cuda_module tachy_cli info ENVIRONMENT TACHY_CUDA_MODULE=$<TARGET_FILE:tachy_cuda> CUDA_VISIBLE_DEVICES=-1
                 PASS "built, but (cudaGetDeviceCount failed|the driver finds no GPU)")
endif()

# tachy_add_simulated_test(NAME MODULE forward|reverse ARGUMENTS_OF_TACHY_ADD_TEST...) adds a test that runs on a simulated
# module, with a block's threads in that order. A build without the simulator borrows another's module; see with-simulator.
function(tachy_add_simulated_test name module order)
  set(environment TACHY_SIMULATOR_ORDER=${order} TACHY_SIMULATOR_DEVICES=3 XDG_CACHE_HOME=${CMAKE_CURRENT_BINARY_DIR}/cache)
  if(order STREQUAL reverse)
    list(APPEND environment TACHY_SIMULATOR_SM=80)  # this architecture has cuDNN's fused Winograd
  endif()
  if(ARGN MATCHES "^tachy_cli;")
    # Without the GPU allocator's cache, AddressSanitizer sees the ends of each tensor.
    list(APPEND environment TACHY_CUDA_CACHE=off)
  endif()
  if(TACHY_SIMULATOR)
    tachy_add_test(${name} ${ARGN} ENVIRONMENT ${environment} TACHY_CUDA_MODULE=$<TARGET_FILE:${module}>)
  else()
    tachy_add_test(${name} ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/with-simulator ${ARGN} ENVIRONMENT ${environment})
  endif()
endfunction()

if(TACHY_SIMULATOR)
  include(Simulated.cmake)
  include(Faults.cmake)
endif()

if(TACHY_PYTHON)
  tachy_add_simulated_test(cuda_python simulated_cuda forward ${pytest} ${CMAKE_CURRENT_SOURCE_DIR}/python_test.py
                           ENVIRONMENT PYTHONPATH=${PROJECT_BINARY_DIR}/package CUDNN_LIBRARY=${CUDNN_LIBRARY} NEEDS tachy_python)
endif()

if(TACHY_NVCC AND TARGET tachy_gpu_bench)
  add_custom_target(gpu_check_programs DEPENDS tachy_cli tachy_cuda cuda_tests tachy_gpu_bench tachy_gpu_probe)
  find_package(Python3 COMPONENTS Interpreter)
  if(Python3_FOUND)
    tachy_add_simulated_test(gpu_check simulated_cuda forward ${Python3_EXECUTABLE} -B
                             ${CMAKE_CURRENT_SOURCE_DIR}/gpu_check_test.py ${PROJECT_BINARY_DIR} NEEDS gpu_check_programs COST 80)
  endif()
endif()
