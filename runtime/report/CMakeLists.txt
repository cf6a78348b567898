find_package(nlohmann_json REQUIRED)
find_package(prometheus-cpp REQUIRED)
find_package(simdjson REQUIRED)

add_library(backstay_report STATIC
  account_json.cc account_page.cc account_text.cc charts.cc event.cc event_log.cc event_reader.cc
  fault_costs.cc ledger.cc ledger_incidents.cc metrics.cc monitors.cc sidecar.cc status.cc
  status_views.cc table.cc tensorboard.cc terminal.cc trace.cc)
target_link_libraries(backstay_report
  PUBLIC backstay_base
  PRIVATE backstay_tensorboard_proto nlohmann_json::nlohmann_json prometheus-cpp::pull
    simdjson::simdjson)
