find_package(Gloo REQUIRED)
find_package(hwy REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS CXX)
# oneDNN's own CMake package demands OpenCL's headers, which the CPU engine doesn't need.
find_library(DNNL_LIBRARY dnnl REQUIRED)

add_library(backstay_kernels STATIC
  backend.cc
  self_check.cc
  cpu/activations.cc
  cpu/adamw.cc
  cpu/arrays.cc
  cpu/attention.cc
  cpu/device.cc
  cpu/fp8.cc
  cpu/gather.cc
  cpu/gloo_communicator.cc
  cpu/gloo_transport.cc
  cpu/matmul.cc
  cpu/mesh.cc
  cpu/norm.cc
  cpu/parallel.cc
  cpu/queue.cc
  cpu/softmax.cc)
target_link_libraries(backstay_kernels
  PUBLIC backstay_base
  PRIVATE ${CMAKE_DL_LIBS} ${DNNL_LIBRARY} gloo hwy::hwy OpenMP::OpenMP_CXX)
# Only the multiply-adds that the source spells out are fused, so that every copy of a loop rounds
# alike.
target_compile_options(backstay_kernels PRIVATE -ffp-contract=off)
target_compile_definitions(backstay_kernels PRIVATE ${BACKSTAY_HIGHWAY_TARGETS})
set_source_files_properties(cpu/gloo_transport.cc PROPERTIES
  COMPILE_OPTIONS "-idirafter${CMAKE_CURRENT_SOURCE_DIR}/cpu/fallback")

if(BACKSTAY_CUDA)
  add_subdirectory(cuda)
endif()
