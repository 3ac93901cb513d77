tachy_add_layer(vision
  wide_resnet.cpp
)
target_link_libraries(tachy_vision PUBLIC tachy::nn)
