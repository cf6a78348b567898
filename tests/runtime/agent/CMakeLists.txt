foreach(rank counting_rank scripted_rank)
  add_executable(${rank} ${rank}.cc)
  target_link_libraries(${rank} PRIVATE backstay_rank)
  set_target_properties(${rank} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
endforeach()

backstay_test(agent_test SOURCES agent_test.cc pipeline_test.cc LIBRARIES backstay_agent)
add_dependencies(agent_test counting_rank scripted_rank)
