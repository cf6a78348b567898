add_library(backstay-cuda MODULE
  activations.cu adamw.cu arrays.cu checksum.cu gather.cu norm.cu operands.cu
  plain_attention.cu softmax.cu
  device.cc fused_attention.cc matmul.cc nccl_communicator.cc queue.cc)
target_link_libraries(backstay-cuda PRIVATE
  backstay_base nvidia_headers CUDA::cudart CUDA::cublasLt ${CUDNN_LIBRARY} ${NCCL_LIBRARY}
  ${CMAKE_DL_LIBS})
# As on the CPU, only the multiply-adds that the source spells out are fused.
target_compile_options(backstay-cuda PRIVATE
  "$<$<COMPILE_LANGUAGE:CUDA>:--fmad=false;--expt-relaxed-constexpr;--Werror=all-warnings>")
target_link_options(backstay-cuda PRIVATE LINKER:--no-undefined LINKER:--exclude-libs,ALL)
set_target_properties(backstay-cuda PROPERTIES
  CXX_VISIBILITY_PRESET hidden
  CUDA_VISIBILITY_PRESET hidden
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
# The front end is slow to optimise, and only describes graphs.
set_source_files_properties(fused_attention.cc PROPERTIES
  COMPILE_DEFINITIONS CUDNN_FRONTEND_SKIP_JSON_LIB
  COMPILE_OPTIONS -O0)
