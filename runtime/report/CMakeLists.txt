find_package(nlohmann_json REQUIRED)

add_library(backstay_report STATIC event.cc event_log.cc fault_costs.cc status.cc terminal.cc)
target_link_libraries(backstay_report
  PUBLIC backstay_base
  PRIVATE nlohmann_json::nlohmann_json)
