tachy_add_layer(nn
  distributions.cpp
  image_layers.cpp
  init.cpp
  layers.cpp
  losses.cpp
  module.cpp
  optimizers.cpp
  schedules.cpp
)
target_link_libraries(tachy_nn PUBLIC tachy::core)
