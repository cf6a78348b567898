# Turns BACKSTAY_CUDA on where nvcc is found, and then finds the headers that the toolkit lacks.
find_program(BACKSTAY_NVCC nvcc HINTS ENV CUDA_HOME /usr/local/cuda PATH_SUFFIXES bin)
include(CMakeDependentOption)
cmake_dependent_option(BACKSTAY_CUDA "Build the CUDA back end" ON BACKSTAY_NVCC OFF)
if(NOT BACKSTAY_CUDA)
  message(STATUS "The CUDA back end will not be built")
  return()
endif()

if(NOT CMAKE_CUDA_COMPILER)
  set(CMAKE_CUDA_COMPILER ${BACKSTAY_NVCC})
endif()
if(NOT CMAKE_CUDA_ARCHITECTURES)
  # Machine code for both, and PTX for any later GPU.
  set(CMAKE_CUDA_ARCHITECTURES 80-real 90)
endif()
set(CMAKE_CUDA_STANDARD 20)
set(CMAKE_CUDA_RUNTIME_LIBRARY Shared)
set(CMAKE_CUDA_COMPILER_LAUNCHER ${CMAKE_CXX_COMPILER_LAUNCHER})
enable_language(CUDA)
# CMake knows these from 3.25.2 on.
set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
find_package(CUDAToolkit REQUIRED)

find_library(CUDNN_LIBRARY cudnn HINTS ${CUDAToolkit_LIBRARY_DIR})
find_library(NCCL_LIBRARY nccl HINTS ${CUDAToolkit_LIBRARY_DIR})
if(CUDAToolkit_VERSION VERSION_LESS 13 OR NOT CUDNN_LIBRARY OR NOT NCCL_LIBRARY)
  message(FATAL_ERROR "The CUDA back end needs CUDA 13, cuDNN 9 and NCCL 2. Install them, or "
    "configure with -DBACKSTAY_CUDA=OFF to build for the CPU alone.")
endif()

if(NOT BACKSTAY_NVIDIA_HEADERS)
  execute_process(COMMAND ${PROJECT_SOURCE_DIR}/scripts/install-nvidia-headers
    OUTPUT_VARIABLE BACKSTAY_NVIDIA_HEADERS OUTPUT_STRIP_TRAILING_WHITESPACE
    COMMAND_ERROR_IS_FATAL ANY)
endif()
add_library(nvidia_headers INTERFACE)
target_include_directories(nvidia_headers SYSTEM INTERFACE ${BACKSTAY_NVIDIA_HEADERS})
