if(BACKSTAY_CUDA)
  add_library(mock_nvml MODULE mock_nvml.cc)
  target_link_libraries(mock_nvml PRIVATE nvidia_headers)
  set_target_properties(mock_nvml PROPERTIES
    OUTPUT_NAME nvidia-ml
    SUFFIX .so.1
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/mock_nvml)
endif()

add_library(faulty_storage MODULE faulty_storage.cc)
target_compile_options(faulty_storage PRIVATE -fno-sanitize=all)
set_target_properties(faulty_storage PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
