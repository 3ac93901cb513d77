include(${PROJECT_SOURCE_DIR}/cmake/Tests.cmake)

add_library(tachy_test_support STATIC support/main.cpp support/tensors.cpp)
tachy_configure(tachy_test_support)
tachy_compile_unoptimised(tachy_test_support)
target_include_directories(tachy_test_support PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_definitions(tachy_test_support PUBLIC DOCTEST_CONFIG_SUPER_FAST_ASSERTS
                                                     TACHY_GOLDEN_DIR="${CMAKE_CURRENT_SOURCE_DIR}/golden")
target_link_libraries(tachy_test_support PUBLIC doctest::doctest tachy::core fmt::fmt)

set(without_gpu CUDA_VISIBLE_DEVICES=-1 TACHY_CUDA_MODULE=)
set(run_python ${CMAKE_CURRENT_SOURCE_DIR}/python/run)
set(pytest ${Python_EXECUTABLE} -B -m pytest -q -p no:cacheprovider)
if(TACHY_SANITIZE_THREADS)
  # ThreadSanitizer cannot start a thread in the forked child of a process that has several.
  set(skipped_cases --test-case-exclude=*forked*)
elseif(TACHY_SANITIZE)
  # These two are slow only by their size, and smaller cases run the same code.
  set(skipped_cases "--test-case-exclude=a chain of a million*,large values are dropped sooner*")
endif()

# tachy_add_test_folder(FOLDER COST LIBRARIES...) makes the program FOLDER_tests of the sources in FOLDER, and the test FOLDER.
function(tachy_add_test_folder folder cost)
  tachy_add_test_program(${folder}_tests ${folder}/*.cpp LIBRARIES ${ARGN})
  tachy_add_test(${folder} ${folder}_tests ${skipped_cases} ENVIRONMENT ${without_gpu} COST ${cost})
endfunction()

tachy_add_test_folder(core 5)
tachy_add_test_folder(ops 20 tachy::check)
tachy_add_test_folder(compiler 30 tachy::nn nlohmann_json::nlohmann_json)
tachy_add_test_folder(export_c 15 tachy::check tachy::nn)
tachy_add_test_folder(kernels 20 tachy::nn)
tachy_add_test_folder(nn 5 tachy::nn)
tachy_add_test_folder(images 40 tachy::vision)
tachy_add_test_folder(vision 30 tachy::vision ZLIB::ZLIB)
tachy_add_test_folder(experiment 10 tachy::experiment nlohmann_json::nlohmann_json)
target_include_directories(experiment_tests SYSTEM PRIVATE ${PROTOZERO_INCLUDE_DIR})
tachy_add_test_folder(envs 10 tachy::rl)
tachy_add_test_folder(rl 50 tachy::rl)
tachy_add_test_folder(cli 60 tachy::rl tachy::vision nlohmann_json::nlohmann_json)
add_library(faulty_disk MODULE cli/faults/faulty_disk.cpp)
target_compile_features(faulty_disk PRIVATE cxx_std_20)
target_link_libraries(faulty_disk PRIVATE ${CMAKE_DL_LIBS})
target_compile_definitions(cli_tests PRIVATE TACHY_PROGRAM="$<TARGET_FILE:tachy_cli>"
                                             TACHY_FAULTY_DISK="$<TARGET_FILE:faulty_disk>")
add_dependencies(cli_tests tachy_cli faulty_disk)
if(TACHY_SANITIZE)
  # Skips the tests that start the command hundreds of times, and the one that measures its memory.
  set_property(TEST cli APPEND PROPERTY ENVIRONMENT TACHY_TEST_BRIEFLY=1)
endif()

if(TACHY_SANITIZE_THREADS)
  # The thread pool and the lanes alone, which need no layer above nn.
  tachy_add_test_program(races_tests kernels/threads_test.cpp compiler/lanes_test.cpp LIBRARIES tachy::nn)
  tachy_add_test(races races_tests ${skipped_cases} ENVIRONMENT ${without_gpu})
endif()

tachy_add_test(tensorboard ${run_python} events_test.py $<TARGET_FILE:tachy_cli> ${CMAKE_CURRENT_SOURCE_DIR}/golden
               ENVIRONMENT ${without_gpu} COST 10)
add_executable(onnx_reference python/reference.cpp)
tachy_configure(onnx_reference)
tachy_compile_unoptimised(onnx_reference)
target_link_libraries(onnx_reference PRIVATE tachy::tachy tachy::check fmt::fmt)
tachy_add_test(onnx ${run_python} onnx_test.py $<TARGET_FILE:onnx_reference> ${CMAKE_CURRENT_SOURCE_DIR}/golden
               ENVIRONMENT ${without_gpu} COST 10)

add_subdirectory(docs)

if(TACHY_PYTHON)
  tachy_add_test(package ${pytest} ${CMAKE_CURRENT_SOURCE_DIR}/package ENVIRONMENT PYTHONPATH=${PROJECT_BINARY_DIR}/package
                 NEEDS tachy_python tachy_cli tachy_mpi COST 100)
  tachy_add_test(tensors ${pytest} ${CMAKE_CURRENT_SOURCE_DIR}/tensors
                 ENVIRONMENT PYTHONPATH=${PROJECT_BINARY_DIR}/package ${without_gpu} NEEDS tachy_python tachy_mpi COST 70)
  tachy_add_test(stubs_are_current ${Python_EXECUTABLE} -B ${PROJECT_SOURCE_DIR}/scripts/write_stubs.py --check
                 ENVIRONMENT PYTHONPATH=${PROJECT_BINARY_DIR}/package NEEDS tachy_python)
endif()

if(TACHY_HAS_CUDA)
  if(TACHY_SIMULATOR)
    add_subdirectory(simulator)
  endif()
  add_subdirectory(cuda)
endif()

if(TARGET tachy_mpi AND MPIEXEC_EXECUTABLE)
  add_subdirectory(ranks)
endif()

# scripts/fuzz builds the fuzzer. This target only checks that its source still compiles.
add_library(fuzz_parsers OBJECT fuzz/parsers.cpp)
tachy_configure(fuzz_parsers)

# Each example fails unless its model has learned.
tachy_add_test(example_regression regression)
tachy_add_test(example_own_algorithm own_algorithm rl train --algo ensemble --env Pendulum-v1 --steps 5000 --net-arch 32,32
               --batch-size 32 --learning-rate 3e-3 --tau 0.03 --gamma 0.95 --out own_algorithm_run --overwrite
               PASS "\nreturn -[1-3][0-9][0-9]\\." COST 15)
tachy_add_test(example_own_env own_env COST 15)
tachy_add_test(example_own_network own_network COST 15)
