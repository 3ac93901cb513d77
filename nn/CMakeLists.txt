tachy_add_layer(nn)
target_link_libraries(tachy_nn PUBLIC tachy::core)
