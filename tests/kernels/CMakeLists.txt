find_package(hwy REQUIRED)

backstay_test(operators_test
  SOURCES main.cc adamw_test.cc arrays_test.cc attention_test.cc matmul_test.cc rows_test.cc
  LIBRARIES backstay_kernels hwy::hwy)

add_test(NAME operators_on_avx2 COMMAND operators_test)
set_tests_properties(operators_on_avx2 PROPERTIES
  ENVIRONMENT "BACKSTAY_TEST_VECTORS=avx2;DNNL_MAX_CPU_ISA=AVX2")
add_test(NAME operators_without_vectors COMMAND operators_test)
set_tests_properties(operators_without_vectors PROPERTIES
  ENVIRONMENT "BACKSTAY_TEST_VECTORS=scalar;DNNL_MAX_CPU_ISA=SSE41")

backstay_test(communicator_test SOURCES communicator_test.cc LIBRARIES backstay_kernels)
