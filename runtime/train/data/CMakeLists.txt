find_package(nlohmann_json REQUIRED)
find_path(PROTOZERO_INCLUDE_DIR protozero/pbf_reader.hpp REQUIRED)

add_library(backstay_train_data STATIC
  blend.cc dataset.cc index.cc order.cc token_file.cc tokenizer_files.cc)
target_include_directories(backstay_train_data SYSTEM PRIVATE ${PROTOZERO_INCLUDE_DIR})
target_link_libraries(backstay_train_data
  PUBLIC backstay_base
  PRIVATE nlohmann_json::nlohmann_json)
