find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(yaml-cpp REQUIRED)

add_library(backstay_command_line STATIC
  command_line.cc config_file.cc foreign_flags.cc suggestion.cc yaml_tree.cc)
# yaml-cpp 0.8 put its target in a namespace.
target_link_libraries(backstay_command_line PRIVATE backstay_base CLI11::CLI11
  $<IF:$<TARGET_EXISTS:yaml-cpp::yaml-cpp>,yaml-cpp::yaml-cpp,yaml-cpp>)

add_executable(backstay
  data_command.cc
  checkpoint_dir.cc ckpt_check.cc ckpt_exchange.cc ckpt_flags.cc ckpt_inspect.cc
  coordinator_command.cc drill_command.cc drill_report.cc dry_run.cc job_flags.cc main.cc
  operator_commands.cc progress_bar.cc run_command.cc run_flags.cc scribe_command.cc slurm.cc
  start_job.cc train_command.cc)
target_link_libraries(backstay
  PRIVATE backstay_agent backstay_train_options CLI11::CLI11 nlohmann_json::nlohmann_json)
target_sources(backstay PRIVATE completion_command.cc doctor_command.cc)
target_link_libraries(backstay PRIVATE backstay_doctor)
target_sources(backstay PRIVATE
  hf_config.cc hf_exchange.cc hf_tensors.cc seeding.cc starting_point.cc sweep_command.cc
  sweep_results.cc train_flags.cc)
target_link_libraries(backstay PRIVATE backstay_command_line)
target_sources(backstay PRIVATE monitor_commands.cc monitor_flags.cc simulate_command.cc)
target_link_libraries(backstay PRIVATE backstay_forecast)
set_source_files_properties(main.cc PROPERTIES
  COMPILE_DEFINITIONS BACKSTAY_VERSION="${PROJECT_VERSION}")

add_executable(backstay-data data_main.cc progress_bar.cc ../agent/machine.cc)
target_link_libraries(backstay-data
  PRIVATE backstay_command_line backstay_train_prepare CLI11::CLI11 nlohmann_json::nlohmann_json)
add_dependencies(backstay backstay-data)
