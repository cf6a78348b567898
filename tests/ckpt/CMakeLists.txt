find_package(rapidcheck REQUIRED)

backstay_test(ckpt_test
  SOURCES catalog_test.cc codec_test.cc manifest_test.cc piece_test.cc repair_test.cc
          reshard_test.cc retention_test.cc slot_test.cc store_test.cc timed_store_test.cc
          transfer_test.cc
  LIBRARIES backstay_ckpt backstay_manifest_proto rapidcheck)

backstay_test(storage_test
  SOURCES conformance_test.cc crash_test.cc simulated_disk.cc
  LIBRARIES backstay_ckpt)
foreach(call close fallocate fcntl fsync io_uring_queue_init mkdir open pwrite rename rmdir unlink)
  target_link_options(storage_test PRIVATE LINKER:--wrap=${call})
endforeach()
