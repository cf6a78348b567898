find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)

# What the command line needs to know of the trainer, without its kernels.
add_library(backstay_train_options STATIC
  flags.cc gpu_presence.cc options.cc parameters.cc resolve.cc text_file.cc)
target_link_libraries(backstay_train_options
  PUBLIC backstay_base
  PRIVATE CLI11::CLI11 nlohmann_json::nlohmann_json)

add_library(backstay_train STATIC
  bad_numbers.cc data.cc model.cc peers.cc shard.cc state_keeper.cc traffic.cc trainer.cc)
target_link_libraries(backstay_train PUBLIC backstay_train_options backstay_kernels backstay_ckpt)

add_executable(backstay-trainer main.cc)
target_link_libraries(backstay-trainer PRIVATE backstay_train backstay_rank)
# So that a stuck rank's stack has names.
set_target_properties(backstay-trainer PROPERTIES ENABLE_EXPORTS ON)
if(BACKSTAY_CUDA)
  add_dependencies(backstay-trainer backstay-cuda)
endif()
