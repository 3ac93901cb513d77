add_library(tachy_test_support STATIC support/main.cpp support/tensors.cpp)
tachy_configure(tachy_test_support)
target_include_directories(tachy_test_support PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_definitions(tachy_test_support PUBLIC DOCTEST_CONFIG_SUPER_FAST_ASSERTS
                                                     TACHY_GOLDEN_DIR="${CMAKE_CURRENT_SOURCE_DIR}/golden")
# Tests spend their time in the libraries, so optimising them would only slow the build.
target_compile_options(tachy_test_support PUBLIC -O0)
# So would searching the tests' own code for undefined behaviour. Their memory is still checked.
target_compile_options(tachy_test_support PUBLIC -fno-sanitize=undefined)
target_link_libraries(tachy_test_support PUBLIC doctest::doctest tachy::core fmt::fmt)

# tachy_add_tests(FOLDER LIBRARIES...) makes one test program of the sources in FOLDER.
function(tachy_add_tests folder)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  add_executable(${folder}_tests ${sources})
  tachy_configure(${folder}_tests)
  target_link_libraries(${folder}_tests PRIVATE tachy_test_support ${ARGN})
  add_test(NAME ${folder} COMMAND ${folder}_tests)
  # They expect the CPU, whatever the machine has.
  set_tests_properties(${folder} PROPERTIES ENVIRONMENT "CUDA_VISIBLE_DEVICES=-1;TACHY_CUDA_MODULE=")
endfunction()

tachy_add_tests(core)
tachy_add_tests(ops tachy::check)
tachy_add_tests(compiler tachy::nn)
tachy_add_tests(kernels tachy::nn)
tachy_add_tests(nn tachy::nn)
tachy_add_tests(images tachy::vision)
tachy_add_tests(vision tachy::vision ZLIB::ZLIB)
tachy_add_tests(experiment tachy::experiment nlohmann_json::nlohmann_json)
target_include_directories(experiment_tests SYSTEM PRIVATE ${PROTOZERO_INCLUDE_DIR})
tachy_add_tests(envs tachy::rl)
tachy_add_tests(rl tachy::rl)
tachy_add_tests(cli tachy::rl tachy::vision nlohmann_json::nlohmann_json)
target_compile_definitions(cli_tests PRIVATE TACHY_PROGRAM="$<TARGET_FILE:tachy_cli>")
add_library(faulty_disk MODULE cli/faults/faulty_disk.cpp)
target_compile_features(faulty_disk PRIVATE cxx_std_20)
target_link_libraries(faulty_disk PRIVATE ${CMAKE_DL_LIBS})
target_compile_definitions(cli_tests PRIVATE TACHY_FAULTY_DISK="$<TARGET_FILE:faulty_disk>")
add_dependencies(cli_tests tachy_cli faulty_disk)
if(TACHY_SANITIZE)
  # It leaves out the tests that start the command hundreds of times, and the one that measures its memory.
  set_property(TEST cli APPEND PROPERTY ENVIRONMENT TACHY_TEST_BRIEFLY=1)
endif()

add_test(NAME tensorboard COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/python/run events_test.py $<TARGET_FILE:tachy_cli>
                                  ${CMAKE_CURRENT_SOURCE_DIR}/golden)
add_executable(onnx_reference python/reference.cpp)
tachy_configure(onnx_reference)
target_compile_options(onnx_reference PRIVATE -O0)
target_link_libraries(onnx_reference PRIVATE tachy::tachy)
add_test(NAME onnx COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/python/run onnx_test.py $<TARGET_FILE:onnx_reference>
                           ${CMAKE_CURRENT_SOURCE_DIR}/golden)
set_tests_properties(tensorboard onnx PROPERTIES SKIP_RETURN_CODE 77 ENVIRONMENT CUDA_VISIBLE_DEVICES=-1)

add_subdirectory(docs)

if(TACHY_PYTHON)
  add_test(NAME package COMMAND ${Python_EXECUTABLE} -B -m pytest -q -p no:cacheprovider ${CMAKE_CURRENT_SOURCE_DIR}/package)
  set_tests_properties(package PROPERTIES ENVIRONMENT PYTHONPATH=${PROJECT_BINARY_DIR}/package)
endif()

if(TACHY_HAS_CUDA)
  add_subdirectory(simulator)
  add_subdirectory(cuda)
endif()

if(TARGET tachy_mpi AND MPIEXEC_EXECUTABLE)
  add_subdirectory(ranks)
endif()

# scripts/fuzz links it; here it is only kept compiling.
add_library(fuzz_parsers OBJECT fuzz/parsers.cpp)
tachy_configure(fuzz_parsers)

# Each example fails unless it has learned.
add_test(NAME example_regression COMMAND regression)
add_test(NAME example_own_algorithm
         COMMAND own_algorithm rl train --algo ensemble --env Pendulum-v1 --steps 5000 --net-arch 32,32 --batch-size 32
                 --learning-rate 3e-3 --tau 0.03 --gamma 0.95 --out own_algorithm_run --overwrite)
set_tests_properties(example_own_algorithm PROPERTIES PASS_REGULAR_EXPRESSION "\nreturn -[1-3][0-9][0-9]\\.")
add_test(NAME example_own_env COMMAND own_env)
add_test(NAME example_own_network COMMAND own_network)
