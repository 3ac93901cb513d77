# A consumer project for scripts/test-install, whose program links only tachy::nn.
cmake_minimum_required(VERSION 3.22)
project(consumer LANGUAGES CXX)

foreach(version 0.0 0.2 1)
  find_package(tachy ${version} QUIET)
  if(tachy_FOUND)
    message(FATAL_ERROR "tachy ${tachy_VERSION} was accepted as version ${version}")
  endif()
endforeach()
find_package(tachy 0.1 REQUIRED COMPONENTS core nn experiment rl vision)

add_executable(only_nn only_nn.cpp)
target_link_libraries(only_nn PRIVATE tachy::nn)
