add_executable(counter counter.c)
target_link_libraries(counter PRIVATE backstay_c)
set_target_properties(counter PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/examples)
if(BACKSTAY_SANITIZE)
  # The sanitizers' static runtimes need the C++ library.
  target_link_libraries(counter PRIVATE -Wl,--no-as-needed stdc++)
endif()
