# Functions that declare test programs and tests.

# tachy_add_test_program(NAME SOURCES... [LIBRARIES LIBRARY...]) makes a doctest program. A source may be a glob.
function(tachy_add_test_program name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" LIBRARIES)
  set(sources "")
  foreach(pattern ${arg_UNPARSED_ARGUMENTS})
    file(GLOB found CONFIGURE_DEPENDS ${pattern})
    if(NOT found)
      message(FATAL_ERROR "${name} has no source ${pattern}")
    endif()
    list(APPEND sources ${found})
  endforeach()
  add_executable(${name} ${sources})
  tachy_configure(${name})
  tachy_compile_unoptimised(${name})
  tachy_unity_build(${name})
  target_link_libraries(${name} PRIVATE tachy_test_support ${arg_LIBRARIES})
endfunction()

# .ci/run builds the target needs_memory under the sanitizers, and runs the tests with the label "memory". Those are all but
# the following, which it runs in the release build. They start whole programs, train for long, or repeat another test.
set(TACHY_TESTS_WITHOUT_SANITIZERS cli ranks_cli onnx tensorboard export_c "docs_.*" "example_.*" "ranks_library_[27]")
# The release build's gpu_check runs both of these on the sanitized simulator.
list(APPEND TACHY_TESTS_WITHOUT_SANITIZERS cuda cuda_check_forward)
list(JOIN TACHY_TESTS_WITHOUT_SANITIZERS | TACHY_TESTS_WITHOUT_SANITIZERS)
add_custom_target(needs_memory)

# tachy_add_test(NAME COMMAND... [ENVIRONMENT VARIABLE=VALUE...] [NEEDS TARGET...] [PASS REGEX] [FAIL REGEX] [COST SECONDS])
#
# The target needs_NAME builds what the test runs: its NEEDS, and the targets that its command and environment name.
# ctest starts the tests with the highest COST first, so that no long one is left to run alone. Exit status 77 skips a test.
function(tachy_add_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "PASS;FAIL;COST" "ENVIRONMENT;NEEDS")
  set(command ${arg_UNPARSED_ARGUMENTS})
  add_test(NAME ${name} COMMAND ${command})
  set_tests_properties(${name} PROPERTIES ENVIRONMENT "${arg_ENVIRONMENT}" SKIP_RETURN_CODE 77)
  foreach(outcome PASS FAIL)
    if(DEFINED arg_${outcome})
      set_tests_properties(${name} PROPERTIES ${outcome}_REGULAR_EXPRESSION "${arg_${outcome}}")
    endif()
  endforeach()
  if(DEFINED arg_COST)
    set_tests_properties(${name} PROPERTIES COST ${arg_COST})
  endif()

  string(REGEX MATCHALL "TARGET_FILE:[A-Za-z0-9_]+" needs "${command};${arg_ENVIRONMENT}")
  list(TRANSFORM needs REPLACE "TARGET_FILE:" "")
  list(GET command 0 program)
  add_custom_target(needs_${name})
  foreach(target ${program} ${needs} ${arg_NEEDS})
    if(TARGET ${target})
      add_dependencies(needs_${name} ${target})
    endif()
  endforeach()
  if(NOT name MATCHES "^(${TACHY_TESTS_WITHOUT_SANITIZERS})$")
    set_tests_properties(${name} PROPERTIES LABELS memory)
    add_dependencies(needs_memory needs_${name})
  endif()
endfunction()
