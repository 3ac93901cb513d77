# Settings that all of tachy's targets share: include paths, flags and output folders.

# Headers sit beside their sources and are included as <tachy/FOLDER/name.h>: one link per folder.
set(TACHY_INCLUDE_DIR ${PROJECT_BINARY_DIR}/include)
file(MAKE_DIRECTORY ${TACHY_INCLUDE_DIR}/tachy)
foreach(entry core kernels nn experiment rl vision check cli tachy.h)
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/${entry} ${TACHY_INCLUDE_DIR}/tachy/${entry} SYMBOLIC)
endforeach()

# Highway compiles for the baseline and the instruction sets that kernels/cpu/simd/select.cpp names, and no others.
set(TACHY_SIMD_TARGETS HWY_COMPILE_ALL_ATTAINABLE
  "HWY_DISABLED_TARGETS=(~(HWY_AVX3|HWY_AVX2|HWY_SSE4|HWY_NEON|HWY_EMU128|HWY_SCALAR))")

set(TACHY_LIBRARY_FLAGS -fno-semantic-interposition -fvisibility-inlines-hidden)

function(tachy_configure target)
  target_compile_features(${target} PUBLIC cxx_std_20)
  set_target_properties(${target} PROPERTIES CXX_EXTENSIONS OFF POSITION_INDEPENDENT_CODE ON TACHY_OWN ON)
  if(tachy_IS_TOP_LEVEL OR TACHY_WERROR)
    target_include_directories(${target} PUBLIC $<BUILD_INTERFACE:${TACHY_INCLUDE_DIR}>)
    target_compile_options(${target} PRIVATE -Wall -Wextra -Wshadow)
  else()
    # A parent project sees no warnings from tachy, whichever ones it has enabled.
    target_include_directories(${target} SYSTEM PUBLIC $<BUILD_INTERFACE:${TACHY_INCLUDE_DIR}>)
    target_compile_options(${target} PRIVATE -w)
  endif()
  if(NOT tachy_IS_TOP_LEVEL)
    # The parent project's flags reach these targets, which -ffast-math and hidden visibility would break.
    target_compile_options(${target} PRIVATE -fno-fast-math -fvisibility=default)
  endif()
  # A multiply and an add fuse only where a kernel says so, or results would depend on inlining.
  target_compile_options(${target} PRIVATE -ffp-contract=off -fno-math-errno)
  if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_SYSTEM_PROCESSOR STREQUAL aarch64)
    # GCC 12 gives false -Wrestrict warnings inside std::string.
    target_compile_options(${target} PRIVATE -Wno-restrict)
  endif()
  if(TACHY_WERROR)
    target_compile_options(${target} PRIVATE -Werror)
  endif()
  set(flags "")
  # A target with the property TACHY_UNSANITIZED keeps the release build's flags, so ccache may already hold its objects.
  set(is_sanitized $<NOT:$<BOOL:$<TARGET_PROPERTY:TACHY_UNSANITIZED>>>)
  if(TACHY_SANITIZE)
    set(flags -Og -g1 -UNDEBUG -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer)
    # These checks of every pointer are slow to compile, and a null pointer or a stale object is reported anyway.
    list(APPEND flags -fno-sanitize=null,alignment,vptr,pointer-overflow)
    target_link_options(${target} PUBLIC -fsanitize=address,undefined)
  elseif(TACHY_SANITIZE_THREADS)
    set(flags -Og -g1 -fsanitize=thread)
    target_link_options(${target} PUBLIC -fsanitize=thread)
  endif()
  target_compile_options(${target} PRIVATE "$<${is_sanitized}:${flags}>")
endfunction()

function(tachy_configure_library target)
  tachy_configure(${target})
  target_compile_options(${target} PRIVATE ${TACHY_LIBRARY_FLAGS})
  # A project that includes tachy and names no build type still gets fast kernels.
  target_compile_options(${target} PRIVATE $<$<CONFIG:>:-O2>)
  target_link_options(${target} PRIVATE LINKER:-Bsymbolic-functions)
  target_link_libraries(${target} PRIVATE fmt::fmt)
endfunction()

# For tests and examples, which are never hot and would be slow to optimise. The sanitizers check the library that they call.
function(tachy_compile_unoptimised target)
  target_compile_options(${target} PRIVATE -O0)
  set_target_properties(${target} PROPERTIES TACHY_UNSANITIZED ${TACHY_SANITIZE})
  tachy_precompile_headers(${target} unoptimised)
endfunction()

# By default these are the layers that touch memory only through tensors and containers.
set(TACHY_UNSANITIZED_LAYERS nn check commands CACHE STRING "The layers that TACHY_SANITIZE leaves as in a release")

# tachy_add_layer(NAME [UNOPTIMISED]) makes the shared library tachy::NAME of the sources in this folder and below.
function(tachy_add_layer name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
  list(REMOVE_ITEM sources ${CMAKE_CURRENT_SOURCE_DIR}/main.cpp)
  add_library(tachy_${name} SHARED ${sources})
  add_library(tachy::${name} ALIAS tachy_${name})
  tachy_configure_library(tachy_${name})
  set_target_properties(tachy_${name} PROPERTIES EXPORT_NAME ${name} LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
  set_property(GLOBAL APPEND PROPERTY TACHY_LAYERS tachy_${name})
  tachy_unity_build(tachy_${name})
  if(name IN_LIST TACHY_UNSANITIZED_LAYERS)
    set_target_properties(tachy_${name} PROPERTIES TACHY_UNSANITIZED ${TACHY_SANITIZE})
  endif()
  if(ARGN STREQUAL UNOPTIMISED)
    target_compile_options(tachy_${name} PRIVATE -O0)
    if(NOT TACHY_SANITIZE)
      tachy_precompile_headers(tachy_${name} unoptimised)
    endif()
  else()
    tachy_precompile_headers(tachy_${name} optimised)
  endif()
endfunction()

# Modules are loaded and never linked, so a consumer's program depends on this target to have them built.
add_library(tachy_modules INTERFACE)

# Puts a module (CUDA or MPI) beside libtachy_core.so, where core looks for it at run time.
function(tachy_register_module target)
  set_target_properties(${target} PROPERTIES TACHY_OWN ON LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
  add_dependencies(tachy_modules ${target})
  set_property(GLOBAL APPEND PROPERTY TACHY_MODULES ${target})
endfunction()
