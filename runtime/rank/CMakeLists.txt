find_package(nlohmann_json REQUIRED)

add_library(backstay_rank STATIC
  channel.cc client.cc heartbeat.cc own_time.cc protocol.cc scribe_protocol.cc snapshots.cc stack.cc)
target_link_libraries(backstay_rank
  PUBLIC backstay_ckpt
  PRIVATE nlohmann_json::nlohmann_json)
