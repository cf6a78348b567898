add_library(backstay_coordinator STATIC
  cadence.cc coordinator.cc disk_saves.cc generation_tally.cc injection.cc interval.cc inventory.cc
  job_spec.cc memory_saves.cc office.cc pacer.cc placement.cc recovery.cc roster.cc rounds.cc
  shell.cc slot_plan.cc streams.cc timeline.cc)
target_link_libraries(backstay_coordinator
  PUBLIC backstay_ckpt backstay_coordinator_proto backstay_report
  PRIVATE backstay_coordinator_grpc)
