file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
tachy_add_layer(check ${sources})
# Its time goes into the other layers, and the table's hundreds of lambdas are slow to optimise.
target_compile_options(tachy_check PRIVATE -O0)
target_link_libraries(tachy_check PUBLIC tachy::rl tachy::vision)
