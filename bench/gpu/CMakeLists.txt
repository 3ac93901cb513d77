add_executable(tachy_gpu_probe probe.cpp)
tachy_configure(tachy_gpu_probe)
target_link_libraries(tachy_gpu_probe PRIVATE CUDA::cudart_static tachy_cudnn fmt::fmt ${CMAKE_DL_LIBS})

add_executable(tachy_gpu_bench kernels.cpp main.cpp steps.cpp)
tachy_configure(tachy_gpu_bench)
target_compile_options(tachy_gpu_bench PRIVATE -O1)
target_include_directories(tachy_gpu_bench PRIVATE ..)
target_link_libraries(tachy_gpu_bench PRIVATE tachy::tachy fmt::fmt)
