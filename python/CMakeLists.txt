# The module tachy._core. pip builds it into a wheel; otherwise the package is assembled in the build tree.

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
find_package(nanobind CONFIG REQUIRED)

file(GLOB_RECURSE bindings CONFIGURE_DEPENDS bindings/*.cpp)
nanobind_add_module(tachy_python NB_SUPPRESS_WARNINGS ${bindings})
tachy_configure(tachy_python)
tachy_unity_build(tachy_python)
target_compile_definitions(tachy_python PRIVATE TACHY_VERSION="${PROJECT_VERSION}")
target_include_directories(tachy_python PRIVATE bindings)
target_link_libraries(tachy_python PRIVATE tachy::tachy fmt::fmt)
set(package ${PROJECT_BINARY_DIR}/package/tachy)
set_target_properties(tachy_python PROPERTIES OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY ${package}
                                              INSTALL_RPATH $ORIGIN/lib)

if(SKBUILD)
  install(TARGETS tachy_python LIBRARY DESTINATION tachy COMPONENT python)
else()
  file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/tachy tachy/*.py tachy/*.pyi tachy/py.typed)
  file(MAKE_DIRECTORY ${package})
  foreach(source ${sources})
    file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/tachy/${source} ${package}/${source} SYMBOLIC)
  endforeach()
  # tachy/_core.pyi is committed, so that mypy needs no build. This target rewrites it.
  add_custom_target(stubs ${CMAKE_COMMAND} -E env PYTHONPATH=${PROJECT_BINARY_DIR}/package
                          ${Python_EXECUTABLE} -B ${PROJECT_SOURCE_DIR}/scripts/write_stubs.py DEPENDS tachy_python)
endif()
