find_package(nlohmann_json REQUIRED)
find_path(PROTOZERO_INCLUDE_DIR protozero/pbf_reader.hpp REQUIRED)

add_library(backstay_train_data STATIC
  blend.cc dataset.cc index.cc order.cc piece_model.cc token_file.cc tokenizer_files.cc)
target_include_directories(backstay_train_data SYSTEM PRIVATE ${PROTOZERO_INCLUDE_DIR})
target_link_libraries(backstay_train_data
  PUBLIC backstay_base
  PRIVATE nlohmann_json::nlohmann_json)

find_package(absl REQUIRED)
find_package(simdjson REQUIRED)
find_path(DARTS_INCLUDE_DIR darts.h REQUIRED)
pkg_check_modules(tokenizing REQUIRED IMPORTED_TARGET libpcre2-8 sentencepiece)

# Debian's SentencePiece exports its own, older Protobuf. No program may link both this and ours.
add_library(backstay_train_prepare STATIC
  byte_pairs.cc corpus.cc documents.cc pair_writer.cc piece_normalizer.cc piece_trie.cc
  preparation.cc sentence_pieces.cc unigram.cc word_cache.cc)
target_include_directories(backstay_train_prepare SYSTEM PRIVATE ${DARTS_INCLUDE_DIR})
target_link_libraries(backstay_train_prepare
  PUBLIC backstay_train_data
  PRIVATE absl::flat_hash_map absl::inlined_vector simdjson::simdjson PkgConfig::tokenizing)
