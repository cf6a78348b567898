add_library(backstay_agent STATIC
  agent.cc election.cc holds.cc local_disk.cc machine.cc mailbox.cc node_memory.cc pipeline.cc
  preflight.cc rank_process.cc ranks.cc simulation.cc tiers.cc)
target_link_libraries(backstay_agent PUBLIC backstay_coordinator backstay_rank)
