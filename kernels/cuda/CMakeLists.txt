# The host code is compiled once, and linked into both the real module and the simulated one.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_library(tachy_cuda_host OBJECT ${sources})
tachy_configure_library(tachy_cuda_host)
tachy_unity_build(tachy_cuda_host)
tachy_precompile_headers(tachy_cuda_host optimised)
target_include_directories(tachy_cuda_host SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS} ${CUDNN_INCLUDE_DIR})

file(GLOB_RECURSE kernels CONFIGURE_DEPENDS *.cu)
set(TACHY_CUDA_KERNELS ${kernels} PARENT_SCOPE)

if(NOT TACHY_NVCC)
  return()
endif()

add_library(tachy_cuda MODULE ${kernels} $<TARGET_OBJECTS:tachy_cuda_host>)
target_include_directories(tachy_cuda PRIVATE ${TACHY_INCLUDE_DIR})
# CMake 3.25 does not know that nvcc has C++20.
target_compile_options(tachy_cuda PRIVATE -std=c++20 --expt-relaxed-constexpr --fmad=false
                                          -Xptxas=--warn-on-spills $<$<CONFIG:>:-O2>)
if(TACHY_WERROR)
  target_compile_options(tachy_cuda PRIVATE --Werror=all-warnings -Xptxas=--warning-as-error)
endif()
if(NOT TACHY_CUDA_ARCHITECTURES)
  # Native code from Turing to Blackwell, since a driver that is older than the toolkit cannot compile its PTX. The PTX
  # is for later GPUs.
  set(code compute_80,sm_80,sm_90)
  if(CUDAToolkit_VERSION VERSION_GREATER_EQUAL 12.8)
    string(APPEND code ,sm_100,sm_120)
  endif()
  target_compile_options(tachy_cuda PRIVATE "--generate-code=arch=compute_80,code=[${code}]"
                                            --generate-code=arch=compute_75,code=sm_75)
endif()
target_link_libraries(tachy_cuda PRIVATE tachy::core fmt::fmt CUDA::cublas CUDA::cublasLt tachy_cudnn ${CMAKE_DL_LIBS})
target_link_options(tachy_cuda PRIVATE LINKER:--no-undefined)
set_target_properties(tachy_cuda PROPERTIES
  CUDA_ARCHITECTURES "${TACHY_CUDA_ARCHITECTURES}"
  EXPORT_COMPILE_COMMANDS OFF)
tachy_register_module(tachy_cuda)
