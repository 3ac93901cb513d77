set(launcher ${MPIEXEC_EXECUTABLE} ${MPIEXEC_NUMPROC_FLAG})
# Open MPI must be allowed to run as root and with more ranks than cores. It leaks memory at exit.
set(environment OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_rmaps_base_oversubscribe=1
                OMPI_MCA_mpi_yield_when_idle=1 OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,vader ASAN_OPTIONS=detect_leaks=0)

function(tachy_add_rank_tests name)
  tachy_add_test_program(ranks_${name}_tests ${name}_test.cpp LIBRARIES tachy::tachy nlohmann_json::nlohmann_json)
  string(JOIN " " words ${launcher})
  target_compile_definitions(ranks_${name}_tests PRIVATE TACHY_PROGRAM="$<TARGET_FILE:tachy_cli>" TACHY_LAUNCHER="${words}")
  add_dependencies(ranks_${name}_tests tachy_cli)
endfunction()

tachy_add_rank_tests(cli)
tachy_add_rank_tests(library)
set(on_cpu NEEDS tachy_mpi ENVIRONMENT ${environment} ${without_gpu})
tachy_add_test(ranks_cli ranks_cli_tests ${on_cpu} COST 50)
foreach(count 2 3 7)
  tachy_add_test(ranks_library_${count} ${launcher} ${count} $<TARGET_FILE:ranks_library_tests> ${on_cpu} COST 15)
endforeach()
tachy_add_test(example_data_parallel ${launcher} 3 $<TARGET_FILE:data_parallel> ${on_cpu})

add_executable(ranks_early_exit early_exit.cpp)
tachy_configure(ranks_early_exit)
target_link_libraries(ranks_early_exit PRIVATE tachy::core)
tachy_add_test(ranks_early_exit ${launcher} 3 $<TARGET_FILE:ranks_early_exit> ${on_cpu} PASS "rank 2 has exited")
set_tests_properties(ranks_early_exit PROPERTIES TIMEOUT 60)

if(TACHY_SIMULATOR AND TACHY_SIMULATES_NCCL)
  tachy_add_rank_tests(gpu)
  tachy_add_simulated_test(ranks_gpu simulated_cuda forward ranks_gpu_tests ENVIRONMENT ${environment} COST 40)
  tachy_add_simulated_test(ranks_gpu_draws simulated_cuda reverse ${launcher} 3 $<TARGET_FILE:ranks_library_tests>
                           -tc=*random* ENVIRONMENT ${environment} NEEDS tachy_mpi)
endif()
