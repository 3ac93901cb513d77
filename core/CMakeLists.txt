tachy_add_layer(core
  random_stream.cpp
  detail/names.cpp
)
