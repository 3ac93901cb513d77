# Ways to build faster: ccache and mold, unity builds, and precompiled headers. None changes a result.

if(TACHY_BUILD_TOOLS)
  find_program(CCACHE_PROGRAM ccache)
  find_program(MOLD_PROGRAM mold)
  mark_as_advanced(CCACHE_PROGRAM MOLD_PROGRAM)
  if(CCACHE_PROGRAM AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
    # Without this sloppiness, ccache stores nothing that uses a precompiled header.
    set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_DEPEND=1 CCACHE_SLOPPINESS=pch_defines,time_macros ${CCACHE_PROGRAM})
  endif()
  if(MOLD_PROGRAM)
    include(CheckLinkerFlag)
    check_linker_flag(CXX -fuse-ld=mold TACHY_CAN_USE_MOLD)
    add_link_options($<$<AND:$<BOOL:${TACHY_CAN_USE_MOLD}>,$<LINK_LANGUAGE:CXX>>:-fuse-ld=mold>)
  endif()
endif()

# Compiles the target's sources as one file, so the templates that they share are compiled once.
# Private names, those in anonymous namespaces too, must therefore differ within a target.
function(tachy_unity_build target)
  if(TACHY_UNITY_BUILD)
    set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
    target_compile_options(${target} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
  endif()
endfunction()

# tachy_precompile_headers(TARGET optimised|unoptimised) has the target share a precompiled standard_headers.h.
# One is made at the build type's optimisation level and one at -O0. A target at any other level cannot use them: GCC crashes.
function(tachy_precompile_headers target kind)
  get_target_property(type ${target} TYPE)
  get_target_property(is_unity ${target} UNITY_BUILD)
  # A library's unity files gain little, and without the header ccache can share them with the wheel's build.
  if(NOT TACHY_PRECOMPILE_HEADERS OR (is_unity AND type MATCHES "SHARED|MODULE|OBJECT"))
    return()
  endif()
  set(headers tachy_${kind}_headers)
  if(NOT TARGET ${headers})
    file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/empty.cpp CONTENT "")
    add_library(${headers} STATIC EXCLUDE_FROM_ALL ${PROJECT_BINARY_DIR}/empty.cpp)
    tachy_configure(${headers})
    target_compile_options(${headers} PRIVATE ${TACHY_LIBRARY_FLAGS})
    if(kind STREQUAL unoptimised)
      target_compile_options(${headers} PRIVATE -O0)
      set_target_properties(${headers} PROPERTIES TACHY_UNSANITIZED ${TACHY_SANITIZE})
    endif()
    target_precompile_headers(${headers} PRIVATE ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/standard_headers.h)
  endif()
  target_compile_options(${target} PRIVATE -fPIC ${TACHY_LIBRARY_FLAGS})
  target_precompile_headers(${target} REUSE_FROM ${headers})
endfunction()
