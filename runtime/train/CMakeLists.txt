find_package(CLI11 REQUIRED)

# What the command line needs to know of the trainer, without its kernels.
add_library(backstay_train_options STATIC
  bindings.cc command_line.cc flags.cc footprint.cc gpu_presence.cc options.cc parameters.cc
  presets.cc resolve.cc shard.cc optimizer/learning_rate.cc
  parallel/fit.cc parallel/layout.cc parallel/schedule.cc)
target_link_libraries(backstay_train_options
  PUBLIC backstay_base backstay_ckpt backstay_train_data
  PRIVATE CLI11::CLI11)

add_library(backstay_train STATIC
  bad_numbers.cc feed.cc trainer.cc
  model/attention.cc model/leg.cc model/dispatch.cc model/experts.cc model/feed_forward.cc
  model/head_exchange.cc model/linear.cc model/model.cc model/residual.cc model/routing.cc
  model/vocabulary.cc
  optimizer/optimizer.cc optimizer/state_keeper.cc parallel/peers.cc parallel/traffic.cc)
target_link_libraries(backstay_train PUBLIC backstay_train_options backstay_kernels)

add_executable(backstay-trainer main.cc)
target_link_libraries(backstay-trainer PRIVATE backstay_train backstay_rank)
# So that a stuck rank's stack has names.
set_target_properties(backstay-trainer PROPERTIES ENABLE_EXPORTS ON)
if(BACKSTAY_CUDA)
  add_dependencies(backstay-trainer backstay-cuda)
endif()
