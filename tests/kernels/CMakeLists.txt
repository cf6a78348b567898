find_package(hwy REQUIRED)

# The CUDA kernels' own source, compiled for the CPU against a stand-in for CUDA's headers.
file(GLOB cuda_kernels CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/kernels/cuda/*.cu)
add_library(backstay_emulation OBJECT
  emulation/block.cc emulation/device.cc ${cuda_kernels}
  ${PROJECT_SOURCE_DIR}/kernels/cuda/queue.cc)
set_source_files_properties(${cuda_kernels} PROPERTIES
  LANGUAGE CXX
  COMPILE_OPTIONS -xc++)
target_include_directories(backstay_emulation PRIVATE emulation)
target_compile_options(backstay_emulation PRIVATE -O1 -Wno-unknown-pragmas -fno-strict-aliasing
  -fsanitize=alignment -fsanitize-undefined-trap-on-error)
target_link_libraries(backstay_emulation PRIVATE backstay_kernels)

add_library(backstay_test_devices STATIC
  lagging_device.cc test_devices.cc $<TARGET_OBJECTS:backstay_emulation>)
target_link_libraries(backstay_test_devices PUBLIC backstay_kernels)
target_compile_options(backstay_test_devices PRIVATE -O1)
if(BACKSTAY_CUDA)
  add_dependencies(backstay_test_devices backstay-cuda)
endif()

# Real jobs load this in the CUDA back end's place.
add_library(lagging_backend MODULE lagging_backend.cc)
target_link_libraries(lagging_backend PRIVATE backstay_test_devices)
target_link_options(lagging_backend PRIVATE LINKER:--exclude-libs,ALL)
set_target_properties(lagging_backend PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

backstay_test(operators_test
  SOURCES main.cc adamw_test.cc arrays_test.cc attention_test.cc gather_test.cc matmul_test.cc
    rows_test.cc softmax_test.cc
  LIBRARIES backstay_test_devices hwy::hwy)

add_test(NAME operators_on_avx2 COMMAND operators_test --gtest_filter=*/cpu_*)
set_tests_properties(operators_on_avx2 PROPERTIES
  ENVIRONMENT "BACKSTAY_TEST_VECTORS=avx2;DNNL_MAX_CPU_ISA=AVX2")
add_test(NAME operators_without_vectors COMMAND operators_test --gtest_filter=*/cpu_*)
set_tests_properties(operators_without_vectors PROPERTIES
  ENVIRONMENT "BACKSTAY_TEST_VECTORS=scalar;DNNL_MAX_CPU_ISA=SSE41")

backstay_test(communicator_test SOURCES communicator_test.cc queue_test.cc
  LIBRARIES backstay_test_devices)

if(BACKSTAY_CUDA)
  # Our side of cuBLASLt and NCCL, on their real headers, with mocks for the libraries.
  set(cuda ${PROJECT_SOURCE_DIR}/kernels/cuda)
  backstay_test(nvidia_calls_test
    SOURCES cublas_calls_test.cc nccl_calls_test.cc
      ${cuda}/matmul.cc ${cuda}/nccl_communicator.cc ${cuda}/queue.cc
    LIBRARIES backstay_kernels)
  target_include_directories(nvidia_calls_test SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
endif()
