find_package(GTest REQUIRED)
include(GoogleTest)

# backstay_test(NAME SOURCES ... LIBRARIES ...): one GoogleTest program for one source folder.
function(backstay_test name)
  cmake_parse_arguments(PARSE_ARGV 1 test "" "" "SOURCES;LIBRARIES")
  add_executable(${name} ${test_SOURCES})
  target_link_libraries(${name} PRIVATE ${test_LIBRARIES} GTest::gmock GTest::gtest_main)
  target_compile_options(${name} PRIVATE -O1)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST PROPERTIES TIMEOUT 300)
endfunction()

add_subdirectory(base)
add_subdirectory(ckpt)
add_subdirectory(fuzz)
add_subdirectory(job)
add_subdirectory(kernels)
add_subdirectory(runtime)
