find_package(OpenSSL 3 REQUIRED)
pkg_check_modules(uring REQUIRED IMPORTED_TARGET liburing)
pkg_check_modules(zstd REQUIRED IMPORTED_TARGET libzstd)

# A rank uses only the layout and the slots, so its program ends up linked to none of these.
add_library(backstay_ckpt STATIC
  atlas.cc claim.cc copies.cc geometry.cc
  catalog.cc codec.cc digest.cc disk_queue.cc frame.cc layout.cc lineage.cc load.cc manifest.cc
  names.cc piece.cc piece_reader.cc piece_writer.cc posix_store.cc reshard.cc secret.cc slot.cc
  slot_set.cc slot_table.cc store.cc tensor_reader.cc transfer.cc verify.cc wire.cc)
target_link_libraries(backstay_ckpt
  PUBLIC backstay_base
  PRIVATE backstay_manifest_proto OpenSSL::SSL PkgConfig::uring PkgConfig::zstd)
set_source_files_properties(codec.cc PROPERTIES COMPILE_OPTIONS -O3)
