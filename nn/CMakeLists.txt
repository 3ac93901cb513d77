file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
tachy_add_layer(nn ${sources})
target_link_libraries(tachy_nn PUBLIC tachy::core)
