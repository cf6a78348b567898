backstay_test(base_test SOURCES base_test.cc LIBRARIES backstay_base)
