# The checks spend their time in the other layers, and the op table's hundreds of lambdas are slow to optimise.
tachy_add_layer(check UNOPTIMISED)
target_link_libraries(tachy_check PUBLIC tachy::rl tachy::vision)
