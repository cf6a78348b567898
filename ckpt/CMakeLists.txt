add_library(backstay_ckpt STATIC layout.cc lineage.cc slot.cc slot_table.cc)
target_link_libraries(backstay_ckpt PUBLIC backstay_base)
