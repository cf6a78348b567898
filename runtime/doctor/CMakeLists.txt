find_package(nlohmann_json REQUIRED)

add_library(backstay_doctor STATIC devices.cc doctor.cc meeting.cc summary.cc timings.cc)
target_link_libraries(backstay_doctor PUBLIC backstay_agent PRIVATE nlohmann_json::nlohmann_json)

add_executable(backstay-probe probe.cc)
target_link_libraries(backstay-probe PRIVATE backstay_kernels)
