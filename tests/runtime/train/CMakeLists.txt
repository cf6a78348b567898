find_package(CLI11 REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS CXX)

add_library(backstay_local_job STATIC local_job.cc)
target_link_libraries(backstay_local_job
  PUBLIC backstay_train backstay_test_devices
  PRIVATE CLI11::CLI11 OpenMP::OpenMP_CXX)
target_compile_options(backstay_local_job PRIVATE -O1)

backstay_test(train_test
  SOURCES devices_test.cc optimizer_test.cc options_test.cc parallel_test.cc schedule_test.cc
    trainer_test.cc
  LIBRARIES backstay_local_job)

add_executable(dump_training dump_training.cc)
target_link_libraries(dump_training PRIVATE backstay_local_job)
set_target_properties(dump_training PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
