# A standalone project that builds against an installed tachy. tachy's own build includes it too, for the tests.
cmake_minimum_required(VERSION 3.22)
project(tachy_examples LANGUAGES CXX)

if(PROJECT_IS_TOP_LEVEL)
  find_package(tachy 0.1 REQUIRED)
endif()

foreach(example a2c autoencoder data_parallel regression own_algorithm own_env own_network)
  add_executable(${example} ${example}.cpp)
  target_link_libraries(${example} PRIVATE tachy::tachy)
  if(COMMAND tachy_configure)  # only in tachy's own tree
    tachy_configure(${example})
    tachy_compile_unoptimised(${example})
  endif()
endforeach()
