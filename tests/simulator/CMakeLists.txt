# Mocks of the CUDA runtime, cuBLAS, cuBLASLt, cuDNN and NCCL, and CPU fibers for kernels; see control.h.
# Link it before the real libraries, which still provide descriptors, error strings and versions.

# These hot loops are built without sanitizers. The memory that they touch is checked before they start.
set(unchecked_sources arithmetic.cpp blocks.cpp fibers.cpp)
add_library(tachy_simulator SHARED ${unchecked_sources} allocations.cpp batch_norm.cpp blas.cpp blas_lt.cpp calls.cpp
                                   convolution.cpp devices.cpp dnn.cpp graphs.cpp handles.cpp streams.cpp)
include(CheckIncludeFileCXX)
set(CMAKE_REQUIRED_INCLUDES ${CUDAToolkit_INCLUDE_DIRS})
check_include_file_cxx(nccl.h TACHY_SIMULATES_NCCL)
if(TACHY_SIMULATES_NCCL)
  target_sources(tachy_simulator PRIVATE nccl.cpp)
endif()
tachy_configure(tachy_simulator)
target_compile_options(tachy_simulator PRIVATE -O2 ${TACHY_LIBRARY_FLAGS})
set_source_files_properties(${unchecked_sources} PROPERTIES COMPILE_OPTIONS -fno-sanitize=all)
target_compile_definitions(tachy_simulator PRIVATE TACHY_SIMULATOR_ASAN=$<BOOL:${TACHY_SANITIZE}>)
target_include_directories(tachy_simulator PUBLIC include ..)
target_include_directories(tachy_simulator SYSTEM PUBLIC ${CUDAToolkit_INCLUDE_DIRS})
target_link_libraries(tachy_simulator PRIVATE CUDA::cublasLt tachy_cudnn)
# The simulator is never unloaded, since its state must outlive the modules that use it.
target_link_options(tachy_simulator PRIVATE LINKER:-z,nodelete LINKER:-Bsymbolic-functions)

tachy_add_test_program(simulator_tests tests/*.cpp)
target_link_libraries(simulator_tests PRIVATE tachy_simulator CUDA::cublasLt tachy_cudnn)
tachy_add_test(simulator simulator_tests)
