find_package(CURL 7.87 REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(OpenSSL 3 REQUIRED)
find_package(pugixml REQUIRED)
pkg_check_modules(uring REQUIRED IMPORTED_TARGET liburing)
pkg_check_modules(zstd REQUIRED IMPORTED_TARGET libzstd)

# A rank uses only the layout and the slots, so its program ends up linked to none of these.
add_library(backstay_ckpt STATIC
  atlas.cc catalog.cc claim.cc codec.cc copies.cc diff.cc digest.cc disk_queue.cc element.cc
  exchange.cc frame.cc geometry.cc layout.cc lineage.cc load.cc manifest.cc names.cc open_store.cc
  piece.cc piece_reader.cc piece_writer.cc posix_store.cc repair.cc reshard.cc s3_account.cc
  s3_client.cc s3_store.cc safetensors.cc secret.cc slot.cc slot_reserve.cc slot_set.cc slot_table.cc store.cc
  tensor_reader.cc timed_store.cc transfer.cc verify.cc whole_tensors.cc wire.cc)
target_link_libraries(backstay_ckpt
  PUBLIC backstay_base
  PRIVATE backstay_manifest_proto CURL::libcurl nlohmann_json::nlohmann_json OpenSSL::SSL
          pugixml::pugixml PkgConfig::uring PkgConfig::zstd)
set_source_files_properties(codec.cc PROPERTIES COMPILE_OPTIONS -O3)
