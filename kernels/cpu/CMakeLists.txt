# The CPU back end is part of the core library.
add_library(tachy_cpu OBJECT
  backend.cpp
  blas.cpp
  kernel.cpp
  strided.cpp
  system.cpp
  thread_pool.cpp
  two_lanes.cpp
  images/band.cpp
  images/batch_norm.cpp
  images/conv.cpp
  images/conv_direct.cpp
  images/conv_gemm.cpp
  images/conv_winograd.cpp
  images/pool.cpp
  ops/adam.cpp
  ops/create.cpp
  ops/elementwise.cpp
  ops/host.cpp
  ops/index.cpp
  ops/layer_norm.cpp
  ops/matmul.cpp
  ops/random.cpp
  ops/reduce.cpp
  simd/gathered.cpp
  simd/gemm.cpp
  simd/map.cpp
  simd/random.cpp
  simd/reduce.cpp
  simd/select.cpp
  simd/winograd.cpp
)
tachy_configure_library(tachy_cpu)
# Nothing traps, and saying so lets plain loops with a choice in them become vector code. It changes no result.
target_compile_options(tachy_cpu PRIVATE -fno-trapping-math)
if(NOT TACHY_SANITIZE)
  target_compile_options(tachy_cpu PRIVATE $<$<NOT:$<CONFIG:Debug>>:-O3>)
else()
  target_compile_options(tachy_cpu PRIVATE -O1)
  # Their unrolled tiles take minutes to compile with every check. AddressSanitizer still sees each access.
  set_source_files_properties(simd/gathered.cpp simd/gemm.cpp simd/winograd.cpp PROPERTIES
    COMPILE_OPTIONS "-fno-sanitize=undefined;-fno-sanitize-address-use-after-scope;-g0")
endif()
target_include_directories(tachy_cpu SYSTEM PUBLIC ${OpenBLAS_INCLUDE_DIRS})
target_link_libraries(tachy_cpu PUBLIC hwy::hwy ${OpenBLAS_LIBRARIES} Threads::Threads)
target_compile_definitions(tachy_cpu PRIVATE ${TACHY_SIMD_TARGETS})
