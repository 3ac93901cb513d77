set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

add_executable(tachy_bench calls.cpp elementwise.cpp images.cpp peak.cpp)
tachy_configure(tachy_bench)
target_link_libraries(tachy_bench PRIVATE tachy::tachy benchmark::benchmark_main fmt::fmt)

add_executable(tachy_dense dense.cpp)
tachy_configure(tachy_dense)
target_include_directories(tachy_dense SYSTEM PRIVATE ${OpenBLAS_INCLUDE_DIRS})
target_link_libraries(tachy_dense PRIVATE tachy::core fmt::fmt ${OpenBLAS_LIBRARIES})

add_executable(tachy_growth growth.cpp)
tachy_configure(tachy_growth)
target_link_libraries(tachy_growth PRIVATE tachy::tachy fmt::fmt)

if(TACHY_HAS_CUDA AND NOT TACHY_SANITIZE)
  add_subdirectory(gpu)
endif()
