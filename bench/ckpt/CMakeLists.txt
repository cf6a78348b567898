add_executable(backstay-ckpt-bench bytes.cc main.cc manifests.cc)
target_link_libraries(backstay-ckpt-bench PRIVATE backstay_ckpt)
