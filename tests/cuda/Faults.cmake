# Faults planted in copies of the back end's files, each of which `tachy check` must report.

# plant(NAME FILE OLD NEW) replaces OLD with NEW in the copy of FILE that the fault NAME is built with.
function(plant name file old new)
  set(original ${PROJECT_SOURCE_DIR}/kernels/cuda/${file})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${original})
  file(READ ${original} text)
  string(REPLACE "${old}" "${new}" changed "${text}")
  if(changed STREQUAL text)
    message(FATAL_ERROR "${file} no longer holds '${old}'; plant the fault '${name}' anew in tests/cuda/Faults.cmake")
  endif()
  file(CONFIGURE OUTPUT ${name}/tachy/kernels/cuda/${file} CONTENT "@changed@" @ONLY)
endfunction()

# expect(NAME SOURCE ORDER PART MESSAGE) rebuilds SOURCE with the fault, and expects MESSAGE from `check --only PART`.
function(expect name source order part message)
  set(folder ${CMAKE_CURRENT_BINARY_DIR}/${name})
  file(CONFIGURE OUTPUT ${folder}/planted.cpp CONTENT "#include <tachy/kernels/cuda/${source}>\n")
  tachy_add_simulated_objects(${name}_object ${folder}/planted.cpp)
  target_include_directories(${name}_object BEFORE PRIVATE ${folder})
  set_target_properties(${name}_object PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
  # The original must be an object of its own, so that it can be left out.
  set_source_files_properties(${PROJECT_SOURCE_DIR}/kernels/cuda/${source} TARGET_DIRECTORY simulated_kernels tachy_cuda_host
                              PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
  list(TRANSFORM simulated_objects REPLACE ".+" "$<FILTER:\\0,EXCLUDE,/${source}>" OUTPUT_VARIABLE others)
  tachy_add_simulated_module(${name} $<TARGET_OBJECTS:${name}_object> ${others})
  tachy_add_simulated_test(cuda_catches_${name} ${name} ${order} tachy_cli check --only ${part} PASS "${message}")
endfunction()

plant(missing_barrier device/groups.h "__syncthreads();  // before the next" "// before the next")
expect(missing_barrier ops/softmax.cu forward large-ops "FAILED.*wide softmax[^\n]*differs")

plant(wrong_leading_dimension ops/matmul.cpp "by_rows ? row_stride : column_stride" "by_rows ? columns : rows")
expect(wrong_leading_dimension ops/matmul.cpp forward large-ops "FAILED.*product of views[^\n]*differs")

plant(sync_in_capture ops/formulas.cpp "point(batch.launch.addresses"
      "TACHY_CHECKED(cudaStreamSynchronize, gpu_->stream()), point(batch.launch.addresses")
expect(sync_in_capture ops/formulas.cpp forward optimisers
       "without a CUDA graph[^\n]*cudaStreamSynchronize failed.*optimisers +ok")

# A compiled Adam, which has all its parameters in one op, keeps the rate of its first call.
plant(frozen_learning_rate ops/optimizers.cu "static_cast<double*>(operands[1])" [=[[&] {
  static std::vector<std::pair<const void*, std::shared_ptr<void>>> seen;
  if (seen.empty() || seen.back().first != &inputs || inputs.size() == 3) {
    void* copy = seen.emplace_back(&inputs, scratch(gpu, 8, 0)).second.get();
    cudaMemcpyAsync(copy, operands[1], 8, cudaMemcpyDeviceToDevice, gpu.stream());
  }
  return static_cast<double*>(seen.back().second.get());
}()]=])
expect(frozen_learning_rate ops/optimizers.cu forward optimisers "FAILED.*Adam, as a graph[^\n]*differs")
