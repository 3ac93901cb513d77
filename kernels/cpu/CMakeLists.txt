# The CPU back end, which is linked into the core library. tachy_simd holds the kernels that Highway compiles once for
# each instruction set, and tachy_cpu the rest. In a release only the passes are a unity build, so a kernel's inlining depends on its file alone.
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
  # Unrolled tiles take minutes to compile with every check. AddressSanitizer still sees each access.
  target_compile_options(tachy_simd PRIVATE -O1 -fno-sanitize=undefined -fno-sanitize-address-use-after-scope -g0)
  # It checks the baseline, and the widest instruction set that this machine has.
  file(STRINGS /proc/cpuinfo avx512 REGEX avx512f LIMIT_COUNT 1)
  if(avx512)
    list(TRANSFORM TACHY_SIMD_TARGETS REPLACE "HWY_AVX2\\||HWY_SSE4\\|" "")
  else()
    list(TRANSFORM TACHY_SIMD_TARGETS REPLACE "HWY_AVX3\\||HWY_SSE4\\|" "")
  endif()
else()
  target_compile_options(tachy_simd PRIVATE $<$<NOT:$<CONFIG:Debug>>:-O3>)
endif()

target_compile_definitions(tachy_simd PRIVATE ${TACHY_SIMD_TARGETS})
target_compile_definitions(tachy_cpu PRIVATE ${TACHY_SIMD_TARGETS})
set_target_properties(tachy_simd PROPERTIES TACHY_UNSANITIZED ${TACHY_SANITIZE_THREADS})

tachy_unity_build(tachy_cpu)
if(TACHY_SANITIZE OR TACHY_SANITIZE_THREADS OR CMAKE_BUILD_TYPE STREQUAL Dev)
  target_compile_options(tachy_cpu PRIVATE -O1)
else()
  set(kernel_sources ${sources})
  list(FILTER kernel_sources EXCLUDE REGEX "/cpu/(passes|lanes)/[^/]*$")
  set_source_files_properties(${kernel_sources} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON
                                                           COMPILE_OPTIONS $<$<NOT:$<CONFIG:Debug>>:-O3>)
endif()
