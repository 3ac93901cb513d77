cmake_minimum_required(VERSION 3.22)
project(tachy VERSION 0.1.0 LANGUAGES CXX)

option(TACHY_BUILD_TESTS "Build the tests and the examples" ${PROJECT_IS_TOP_LEVEL})
option(TACHY_BUILD_BENCHMARKS "Build the benchmarks" ${PROJECT_IS_TOP_LEVEL})
option(TACHY_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)
option(TACHY_WERROR "Treat warnings as errors" OFF)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()

include(cmake/Targets.cmake)
include(cmake/Cuda.cmake)

find_package(fmt REQUIRED)

add_subdirectory(kernels/cpu)
add_subdirectory(core)
if(TACHY_HAS_CUDA)
  add_subdirectory(kernels/cuda)
endif()
add_subdirectory(kernels/mpi)
add_subdirectory(nn)
add_subdirectory(experiment)
add_subdirectory(rl)
add_subdirectory(vision)
add_subdirectory(check)
add_subdirectory(cli)

add_library(tachy INTERFACE)
add_library(tachy::tachy ALIAS tachy)
target_link_libraries(tachy INTERFACE tachy::commands)

if(TACHY_BUILD_BENCHMARKS)
  add_subdirectory(bench)
endif()

if(TACHY_BUILD_TESTS)
  enable_testing()
  add_subdirectory(examples)
  add_subdirectory(tests)
endif()
