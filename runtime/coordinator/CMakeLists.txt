find_package(nlohmann_json REQUIRED)

add_library(backstay_coordinator STATIC
  cadence.cc coordinator.cc disk_saves.cc faults.cc generation_tally.cc history.cc injection.cc
  interval.cc interventions.cc inventory.cc job_code.cc job_spec.cc memory_saves.cc office.cc
  pacer.cc placement.cc recovery.cc roster.cc rounds.cc scripts.cc shell.cc slot_plan.cc staffing.cc
  standing.cc stragglers.cc streams.cc timeline.cc waivers.cc watchdog.cc)
target_link_libraries(backstay_coordinator
  PUBLIC backstay_ckpt backstay_coordinator_proto backstay_report
  PRIVATE backstay_coordinator_grpc nlohmann_json::nlohmann_json)
