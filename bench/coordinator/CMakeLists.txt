add_executable(backstay-coordinator-bench main.cc mock_agent.cc swarm.cc)
target_link_libraries(backstay-coordinator-bench
  PRIVATE backstay_coordinator backstay_coordinator_grpc)
