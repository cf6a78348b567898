find_package(nlohmann_json REQUIRED)

add_library(backstay_forecast STATIC comparison.cc forecast.cc model_cluster.cc)
target_link_libraries(backstay_forecast
  PUBLIC backstay_coordinator
  PRIVATE nlohmann_json::nlohmann_json)
