# Looks for nvcc, cuBLAS and cuDNN, and sets TACHY_HAS_CUDA if the back end can be built.

set(TACHY_CUDA AUTO CACHE STRING "Build the CUDA back end: ON, OFF, or AUTO if its tools are found")
set(TACHY_CUDA_ARCHITECTURES OFF CACHE STRING "As CMAKE_CUDA_ARCHITECTURES; OFF for a set that suits most GPUs")
include(CMakeDependentOption)
# The sanitizers cannot instrument code for a GPU.
cmake_dependent_option(TACHY_NVCC "Compile the CUDA back end for real GPUs, and not only for the simulator" ON
                       "NOT TACHY_SANITIZE" OFF)
set(TACHY_HAS_CUDA OFF)
if(NOT TACHY_CUDA)
  return()
endif()

find_package(CUDAToolkit 12.1 QUIET)
find_path(CUDNN_INCLUDE_DIR cudnn_graph.h HINTS ${CUDNN_ROOT} ${CUDAToolkit_INCLUDE_DIRS} PATH_SUFFIXES include)
# pip's cuDNN package has libcudnn.so.9 but no libcudnn.so.
find_library(CUDNN_LIBRARY NAMES cudnn libcudnn.so.9 HINTS ${CUDNN_ROOT} ${CUDAToolkit_LIBRARY_DIR} PATH_SUFFIXES lib)
mark_as_advanced(CUDNN_INCLUDE_DIR CUDNN_LIBRARY)

set(missing "")
if(NOT CUDAToolkit_FOUND OR NOT CUDAToolkit_NVCC_EXECUTABLE OR NOT TARGET CUDA::cublasLt)
  set(missing "the CUDA toolkit 12.1 or later, with nvcc and cuBLAS (set CUDAToolkit_ROOT)")
elseif(NOT CUDNN_INCLUDE_DIR OR NOT CUDNN_LIBRARY)
  set(missing "cuDNN 9 (set CUDNN_ROOT)")
elseif(TACHY_NVCC)
  include(CheckLanguage)
  if(NOT CMAKE_CUDA_COMPILER AND NOT DEFINED ENV{CUDACXX})
    set(ENV{CUDACXX} ${CUDAToolkit_NVCC_EXECUTABLE})
  endif()
  check_language(CUDA)
  if(NOT CMAKE_CUDA_COMPILER)
    set(missing "an nvcc that works with this C++ compiler")
  endif()
endif()
if(missing AND TACHY_CUDA STREQUAL "AUTO")
  message(STATUS "Building without CUDA, which needs ${missing}")
  return()
elseif(missing)
  message(FATAL_ERROR "TACHY_CUDA is on, but it needs ${missing}")
endif()

if(TACHY_NVCC)
  enable_language(CUDA)
endif()
add_library(tachy_cudnn SHARED IMPORTED)
set_target_properties(tachy_cudnn PROPERTIES IMPORTED_LOCATION ${CUDNN_LIBRARY}
                                             INTERFACE_INCLUDE_DIRECTORIES ${CUDNN_INCLUDE_DIR})
set(TACHY_HAS_CUDA ON)
