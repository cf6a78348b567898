add_library(backstay_ckpt STATIC layout.cc)
target_link_libraries(backstay_ckpt PUBLIC backstay_base)
