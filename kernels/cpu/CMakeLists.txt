# The CPU back end is part of the core library.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_library(tachy_cpu OBJECT ${sources})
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
