add_library(backstay_agent STATIC
  agent.cc checkup.cc death_watch.cc
  election.cc gpu_health.cc holds.cc job_folder.cc local_disk.cc log_relay.cc
  machine.cc mailbox.cc node_memory.cc pipeline.cc preflight.cc rank_process.cc rank_reports.cc
  ranks.cc sabotage.cc script_starter.cc simulation.cc starter.cc steward.cc tiers.cc warm_host.cc)
target_link_libraries(backstay_agent PUBLIC backstay_coordinator backstay_rank)
if(BACKSTAY_CUDA)
  target_sources(backstay_agent PRIVATE nvml.cc)
  target_link_libraries(backstay_agent PRIVATE nvidia_headers ${CMAKE_DL_LIBS})
  set_source_files_properties(gpu_health.cc PROPERTIES COMPILE_DEFINITIONS BACKSTAY_CUDA)
endif()
