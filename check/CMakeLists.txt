tachy_add_layer(check
  detail/check_device.cpp
  detail/compare_ops.cpp
  detail/compare_training.cpp
  detail/large_ops.cpp
  detail/op_inputs.cpp
  detail/op_table.cpp
)
# Its time goes into the other layers, and the table's hundreds of lambdas are slow to optimise.
target_compile_options(tachy_check PRIVATE -O0)
target_link_libraries(tachy_check PUBLIC tachy::rl tachy::vision)
