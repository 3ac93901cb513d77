# Read by find_package(tachy). It looks for no other package, since all of the libraries' dependencies are private.

include(${CMAKE_CURRENT_LIST_DIR}/tachyTargets.cmake)

foreach(tachy_component IN LISTS tachy_FIND_COMPONENTS)
  if(TARGET tachy::${tachy_component})
    set(tachy_${tachy_component}_FOUND TRUE)
  elseif(tachy_FIND_REQUIRED_${tachy_component})
    set(tachy_FOUND FALSE)
    set(tachy_NOT_FOUND_MESSAGE "tachy has no component '${tachy_component}' (known: core, nn, experiment, rl, vision)")
  endif()
endforeach()
