tachy_add_layer(experiment
  config.cpp
  device.cpp
  options.cpp
  report.cpp
  run.cpp
  sweep.cpp
  trainer.cpp
  detail/csv.cpp
  detail/device_comparison.cpp
  detail/event_file.cpp
  detail/formats.cpp
  detail/onnx_graph.cpp
  detail/progress.cpp
  detail/replaced.cpp
  detail/report/chart.cpp
  detail/report/comparison.cpp
  detail/report/find_runs.cpp
  detail/report/groups.cpp
  detail/report/page.cpp
  detail/report/read_run.cpp
  detail/report/statistics.cpp
  detail/report/tables.cpp
  detail/report/text.cpp
  detail/run_folder.cpp
  detail/self_test.cpp
  detail/self_test_steps.cpp
  detail/side_by_side.cpp
  detail/side_file.cpp
  detail/signals.cpp
  detail/stop_vote.cpp
  detail/summary.cpp
  detail/sweep_file.cpp
)
target_link_libraries(tachy_experiment PUBLIC tachy::nn PRIVATE tomlplusplus::tomlplusplus nlohmann_json::nlohmann_json)
target_include_directories(tachy_experiment SYSTEM PRIVATE ${PROTOZERO_INCLUDE_DIR})
set_source_files_properties(detail/onnx_graph.cpp PROPERTIES COMPILE_DEFINITIONS TACHY_VERSION="${PROJECT_VERSION}")
