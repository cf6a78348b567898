add_library(backstay_simulation OBJECT
  agent.cc cluster.cc disk.cc election.cc history_checks.cc loop.cc main.cc network.cc office.cc
  operator.cc pipeline.cc rank_process.cc ranks.cc referee.cc scenario.cc shell.cc store.cc storm.cc
  tier_checks.cc tiers.cc trace.cc)
target_link_libraries(backstay_simulation PUBLIC backstay_agent)
# Nearly all of the time to compile or lint one of these files goes on the headers that they share.
set_target_properties(backstay_simulation PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0
  UNITY_BUILD_CODE_BEFORE_INCLUDE "// NOLINTNEXTLINE(bugprone-suspicious-include)")
# GCC takes an included file for a header, and objects to its coroutines' frames. Clang has no such
# warning.
target_compile_options(backstay_simulation PRIVATE
  -Wno-subobject-linkage -Wno-unknown-warning-option)

function(backstay_simulator name)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE backstay_simulation)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
endfunction()

backstay_simulator(simulate)
add_test(NAME Simulation.KeepsTheInvariants COMMAND simulate 1 10000)
set_tests_properties(Simulation.KeepsTheInvariants PROPERTIES TIMEOUT 300)

# backstay_planted_bug(NAME SOURCE RIGHT WRONG INVARIANT): links a copy of SOURCE with WRONG in place
# of RIGHT ahead of the libraries, and tests that some seed then breaks INVARIANT.
function(backstay_planted_bug name source right wrong invariant)
  set(original ${PROJECT_SOURCE_DIR}/${source})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${original})
  file(READ ${original} text)
  string(REPLACE "${right}" "${wrong}" mutated "${text}")
  if(mutated STREQUAL text)
    message(FATAL_ERROR "${source} no longer has \"${right}\", so plant ${name} another way")
  endif()
  file(CONFIGURE OUTPUT ${name}.cc CONTENT "@mutated@" @ONLY)
  backstay_simulator(simulate_${name} ${CMAKE_CURRENT_BINARY_DIR}/${name}.cc)
  target_compile_options(simulate_${name} PRIVATE -Wno-unused-parameter)
  add_test(NAME Simulation.Catches.${name} COMMAND simulate_${name} 1 5000)
  set_tests_properties(Simulation.Catches.${name} PROPERTIES TIMEOUT 300
    PASS_REGULAR_EXPRESSION "breaks \"${invariant}\"")
endfunction()

backstay_planted_bug(any_lineage runtime/coordinator/inventory.cc
  "line.contains(id) && !unusable" "!unusable"
  "one history")
backstay_planted_bug(early_release runtime/agent/holds.cc
  "lane.unanswered_round = hold.round();"
  "lane.unanswered_round = hold.round(); set(hold.lane(), lane.next ^ 1, std::nullopt);"
  "keep the old")
backstay_planted_bug(fresh_start runtime/coordinator/recovery.cc
  "if (!disks_.has_committed())" "if (true)"
  "never start over")

# A seed that fails among others fails alone, with a trace, at the same instant and in the same way.
add_test(NAME Simulation.ReplaysAFailure COMMAND sh -ec [[
  failure=$("$0" 1 5000 | grep ' breaks ' | tail -n 1)
  seed=$(echo "$failure" | cut -d ' ' -f 2)
  "$0" "$seed" | grep -Fx "$failure"
  test "$("$0" "$seed")" = "$("$0" "$seed")"]] $<TARGET_FILE:simulate_any_lineage>)
set_tests_properties(Simulation.ReplaysAFailure PROPERTIES TIMEOUT 300)
