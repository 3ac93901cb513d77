# The CPU back end, which is linked into the core library. tachy_simd holds the kernels that Highway compiles once for
# each instruction set, and tachy_cpu the rest. In a release neither is a unity build, so a kernel's inlining depends on its file alone.
file(GLOB_RECURSE simd_sources CONFIGURE_DEPENDS simd/*.cpp)
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
list(REMOVE_ITEM sources ${simd_sources})
add_library(tachy_simd OBJECT ${simd_sources})
add_library(tachy_cpu OBJECT ${sources})

foreach(target tachy_simd tachy_cpu)
  tachy_configure_library(${target})
  # No floating-point trap is enabled, and saying so lets loops with branches be vectorised. It changes no result.
  target_compile_options(${target} PRIVATE -fno-trapping-math)
  target_include_directories(${target} SYSTEM PUBLIC ${OpenBLAS_INCLUDE_DIRS})
  target_link_libraries(${target} PUBLIC hwy::hwy ${OpenBLAS_LIBRARIES} Threads::Threads)
endforeach()

if(TACHY_SANITIZE)
  target_compile_options(tachy_simd PRIVATE -O1)
  # A sanitizer checks only code that runs, so an instruction set that this machine lacks is left out.
  file(STRINGS /proc/cpuinfo avx512 REGEX avx512f LIMIT_COUNT 1)
  if(NOT avx512)
    list(TRANSFORM TACHY_SIMD_TARGETS REPLACE "HWY_AVX3\\|" "")
  endif()
  # These unrolled tiles take minutes to compile with every check. AddressSanitizer still sees each access.
  set_source_files_properties(simd/attention.cpp simd/softmax.cpp simd/gathered.cpp simd/gemm.cpp simd/winograd.cpp
    simd/batch_norm.cpp simd/pixels.cpp simd/windows.cpp PROPERTIES
    COMPILE_OPTIONS "-fno-sanitize=undefined;-fno-sanitize-address-use-after-scope;-g0")
else()
  target_compile_options(tachy_simd PRIVATE $<$<NOT:$<CONFIG:Debug>>:-O3>)
endif()

target_compile_definitions(tachy_simd PRIVATE ${TACHY_SIMD_TARGETS})
target_compile_definitions(tachy_cpu PRIVATE ${TACHY_SIMD_TARGETS})
set_target_properties(tachy_simd PROPERTIES TACHY_UNSANITIZED ${TACHY_SANITIZE_THREADS})

if(TACHY_SANITIZE OR TACHY_SANITIZE_THREADS OR CMAKE_BUILD_TYPE STREQUAL Dev)
  target_compile_options(tachy_cpu PRIVATE -O1)
  tachy_unity_build(tachy_cpu)
else()
  target_compile_options(tachy_cpu PRIVATE $<$<NOT:$<CONFIG:Debug>>:-O3>)
endif()
