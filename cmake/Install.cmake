# Install rules for the components libraries, program and development. All paths are relative, so an install can be moved.

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

get_property(layers GLOBAL PROPERTY TACHY_LAYERS)
get_property(modules GLOBAL PROPERTY TACHY_MODULES)

cmake_path(RELATIVE_PATH CMAKE_INSTALL_FULL_LIBDIR BASE_DIRECTORY ${CMAKE_INSTALL_FULL_BINDIR} OUTPUT_VARIABLE to_libraries)
set_property(TARGET tachy_cli APPEND PROPERTY INSTALL_RPATH $ORIGIN/${to_libraries})
set_property(TARGET ${layers} ${modules} APPEND PROPERTY INSTALL_RPATH $ORIGIN)
set_target_properties(${layers} ${modules} tachy_cli PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)

install(TARGETS tachy ${layers} EXPORT tachy
        LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR} COMPONENT libraries
        INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
# OPTIONAL, since scripts/quickstart builds only the command and not the CUDA module.
install(TARGETS ${modules} LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR} COMPONENT libraries OPTIONAL)
install(TARGETS tachy_cli RUNTIME DESTINATION ${CMAKE_INSTALL_BINDIR} COMPONENT program)

set(headers ${CMAKE_INSTALL_INCLUDEDIR}/tachy)
# The headers at the top of a layer are public, and those in its folders are not.
foreach(layer core nn experiment rl vision)
  file(GLOB public CONFIGURE_DEPENDS ${layer}/*.h)
  install(FILES ${public} DESTINATION ${headers}/${layer} COMPONENT development)
endforeach()
install(FILES rl/envs/bit_flipping.h rl/envs/classic_control.h rl/envs/lunar_lander.h DESTINATION ${headers}/rl/envs
        COMPONENT development)
install(FILES cli/command_line.h DESTINATION ${headers}/cli COMPONENT development)
install(FILES tachy.h DESTINATION ${headers} COMPONENT development)
install(FILES LICENSE DESTINATION ${CMAKE_INSTALL_DATAROOTDIR}/doc/tachy COMPONENT development)

set(package ${CMAKE_INSTALL_LIBDIR}/cmake/tachy)
# Before 1.0, a minor version may change the interface.
write_basic_package_version_file(tachyConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(EXPORT tachy NAMESPACE tachy:: FILE tachyTargets.cmake DESTINATION ${package} COMPONENT development)
install(FILES cmake/tachyConfig.cmake ${PROJECT_BINARY_DIR}/tachyConfigVersion.cmake DESTINATION ${package}
        COMPONENT development)
