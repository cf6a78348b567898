find_package(hwy REQUIRED)

# What users' processes load. It has neither Protobuf nor gRPC, and exports only the C API.
add_library(backstay_c SHARED command.cc job.cc layout.cc packing.cc scribe.cc status.cc)
target_link_libraries(backstay_c PRIVATE backstay_rank hwy::hwy ${CMAKE_DL_LIBS})
target_include_directories(backstay_c INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_options(backstay_c PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_compile_definitions(backstay_c PRIVATE ${BACKSTAY_HIGHWAY_TARGETS})
set_target_properties(backstay_c PROPERTIES
  OUTPUT_NAME backstay
  # A bundle has the libraries that it needs beside it.
  BUILD_RPATH $ORIGIN
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
