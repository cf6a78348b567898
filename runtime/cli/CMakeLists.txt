find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)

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
set_source_files_properties(main.cc PROPERTIES
  COMPILE_DEFINITIONS BACKSTAY_VERSION="${PROJECT_VERSION}")

add_executable(backstay-data data_main.cc progress_bar.cc ../agent/machine.cc)
target_link_libraries(backstay-data
  PRIVATE backstay_train_prepare CLI11::CLI11 nlohmann_json::nlohmann_json)
add_dependencies(backstay backstay-data)
