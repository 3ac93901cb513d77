# Each of the tutorial's examples fails unless its model has learned. A2C must reach a return of 100.
tachy_add_test(example_autoencoder autoencoder COST 15)
tachy_add_test(example_a2c a2c rl train --algo a2c --env CartPole-v1 --n-envs 8 --steps 40000 --out a2c_run --overwrite
               PASS "\nreturn [1-5][0-9][0-9]\\." ENVIRONMENT ${without_gpu})
tachy_add_test(example_a2c_name ${run_python} ${CMAKE_CURRENT_SOURCE_DIR}/own_a2c_test.py $<TARGET_FILE:a2c> $<TARGET_FILE:tachy_cli>)

tachy_add_test(docs_tutorial ${run_python} ${CMAKE_CURRENT_SOURCE_DIR}/tutorial_test.py)
tachy_add_test(docs_flags ${run_python} ${PROJECT_SOURCE_DIR}/scripts/write_reference.py --check $<TARGET_FILE:tachy_cli>)
if(TACHY_INSTALL)
  tachy_add_test(docs_headers ${run_python} ${CMAKE_CURRENT_SOURCE_DIR}/headers_test.py ${CMAKE_COMMAND} ${PROJECT_BINARY_DIR})
endif()
