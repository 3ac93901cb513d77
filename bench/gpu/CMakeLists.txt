add_subdirectory(probe)

add_executable(tachy_gpu_bench kernels.cpp main.cpp steps.cpp)
tachy_configure(tachy_gpu_bench)
target_compile_options(tachy_gpu_bench PRIVATE -O1)
target_include_directories(tachy_gpu_bench PRIVATE ..)
target_link_libraries(tachy_gpu_bench PRIVATE tachy::tachy fmt::fmt)
set_target_properties(tachy_gpu_bench PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
