add_executable(counting_rank counting_rank.cc)
target_link_libraries(counting_rank PRIVATE backstay_rank)
set_target_properties(counting_rank PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

backstay_test(agent_test SOURCES agent_test.cc LIBRARIES backstay_agent)
add_dependencies(agent_test counting_rank)
