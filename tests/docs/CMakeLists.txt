# Each of the tutorial's examples fails unless it has learned.
add_test(NAME example_autoencoder COMMAND autoencoder)
add_test(NAME example_a2c COMMAND a2c rl train --algo a2c --env CartPole-v1 --n-envs 8 --steps 40000 --out a2c_run --overwrite)
# A return of 100 or more.
set_tests_properties(example_a2c PROPERTIES PASS_REGULAR_EXPRESSION "\nreturn [1-5][0-9][0-9]\\." ENVIRONMENT CUDA_VISIBLE_DEVICES=-1)

function(tachy_add_docs_test name)
  add_test(NAME docs_${name} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/../python/run ${ARGN})
  set_tests_properties(docs_${name} PROPERTIES SKIP_RETURN_CODE 77)
endfunction()

tachy_add_docs_test(tutorial ${CMAKE_CURRENT_SOURCE_DIR}/tutorial_test.py)
tachy_add_docs_test(flags ${PROJECT_SOURCE_DIR}/scripts/write_reference.py --check $<TARGET_FILE:tachy_cli>)
if(TACHY_INSTALL)
  tachy_add_docs_test(headers ${CMAKE_CURRENT_SOURCE_DIR}/headers_test.py ${CMAKE_COMMAND} ${PROJECT_BINARY_DIR})
endif()
