# What every target of the project shares: include paths, flags and output folders.

# Headers sit beside their sources and are included as <tachy/FOLDER/name.h>: one link per folder.
set(TACHY_INCLUDE_DIR ${PROJECT_BINARY_DIR}/include)
file(MAKE_DIRECTORY ${TACHY_INCLUDE_DIR}/tachy)
foreach(entry core kernels nn experiment rl vision check cli tachy.h)
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/${entry} ${TACHY_INCLUDE_DIR}/tachy/${entry} SYMBOLIC)
endforeach()

# Highway compiles for the baseline and the instruction sets that kernels/cpu/simd/select.cpp names, and no others.
set(TACHY_SIMD_TARGETS HWY_COMPILE_ALL_ATTAINABLE
  "HWY_DISABLED_TARGETS=(~(HWY_AVX3|HWY_AVX2|HWY_SSE4|HWY_NEON|HWY_EMU128|HWY_SCALAR))")

function(tachy_configure target)
  target_compile_features(${target} PUBLIC cxx_std_20)
  set_target_properties(${target} PROPERTIES CXX_EXTENSIONS OFF POSITION_INDEPENDENT_CODE ON TACHY_OWN ON)
  if(tachy_IS_TOP_LEVEL OR TACHY_WERROR)
    target_include_directories(${target} PUBLIC $<BUILD_INTERFACE:${TACHY_INCLUDE_DIR}>)
    target_compile_options(${target} PRIVATE -Wall -Wextra -Wshadow)
  else()
    # Another project sees no warning from tachy, whichever it has turned on.
    target_include_directories(${target} SYSTEM PUBLIC $<BUILD_INTERFACE:${TACHY_INCLUDE_DIR}>)
    target_compile_options(${target} PRIVATE -w)
  endif()
  if(NOT tachy_IS_TOP_LEVEL)
    # Its settings reach these targets too, and two common ones would break them.
    target_compile_options(${target} PRIVATE -fno-fast-math -fvisibility=default)
  endif()
  # A multiply and an add fuse only where a kernel says so, or results would depend on inlining.
  target_compile_options(${target} PRIVATE -ffp-contract=off -fno-math-errno)
  if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_SYSTEM_PROCESSOR STREQUAL aarch64)
    # GCC 12 sees overlaps inside std::string that are not there.
    target_compile_options(${target} PRIVATE -Wno-restrict)
  endif()
  if(TACHY_WERROR)
    target_compile_options(${target} PRIVATE -Werror)
  endif()
  if(TACHY_SANITIZE)
    target_compile_options(${target} PRIVATE -fsanitize=address,undefined -fno-sanitize-recover=all
                                             -fno-omit-frame-pointer)
    target_link_options(${target} PUBLIC -fsanitize=address,undefined)
    get_target_property(sources ${target} SOURCES)
    list(LENGTH sources count)
    if(count GREATER 4)
      target_precompile_headers(${target} PRIVATE ${PROJECT_SOURCE_DIR}/cmake/standard_headers.h)
    endif()
  endif()
endfunction()

function(tachy_configure_library target)
  tachy_configure(${target})
  target_compile_options(${target} PRIVATE -fno-semantic-interposition -fvisibility-inlines-hidden)
  # A project that includes tachy and names no build type still gets fast kernels.
  target_compile_options(${target} PRIVATE $<$<CONFIG:>:-O2>)
  target_link_options(${target} PRIVATE LINKER:-Bsymbolic-functions)
  target_link_libraries(${target} PRIVATE fmt::fmt)
endfunction()

# tachy_add_layer(NAME SOURCES...) makes the shared library tachy::NAME.
function(tachy_add_layer name)
  add_library(tachy_${name} SHARED ${ARGN})
  add_library(tachy::${name} ALIAS tachy_${name})
  tachy_configure_library(tachy_${name})
  set_target_properties(tachy_${name} PROPERTIES EXPORT_NAME ${name} LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
  set_property(GLOBAL APPEND PROPERTY TACHY_LAYERS tachy_${name})
  if(TACHY_SANITIZE)
    # Each source would instrument the same templates again. So even private names must differ within a layer.
    set_target_properties(tachy_${name} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 16)
    target_compile_options(tachy_${name} PRIVATE -Wno-subobject-linkage)
  endif()
endfunction()

# Nothing links a module, so this is what has them built for a consumer's program; see core/CMakeLists.txt.
add_library(tachy_modules INTERFACE)

# For a module that core loads from beside itself.
function(tachy_register_module target)
  set_target_properties(${target} PROPERTIES TACHY_OWN ON LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
  add_dependencies(tachy_modules ${target})
  set_property(GLOBAL APPEND PROPERTY TACHY_MODULES ${target})
endfunction()
