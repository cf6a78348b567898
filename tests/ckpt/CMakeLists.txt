find_package(rapidcheck REQUIRED)

backstay_test(ckpt_test
  SOURCES catalog_test.cc codec_test.cc piece_test.cc reshard_test.cc slot_test.cc store_test.cc
          transfer_test.cc
  LIBRARIES backstay_ckpt rapidcheck)
