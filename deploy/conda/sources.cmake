# For a build in the conda environment: the three libraries that conda-forge lacks, from their
# sources, at Debian's versions. Their own builds aren't run, so SOURCE_SUBDIR names no folder.
include(FetchContent)

# The host's libraries were made for another compiler.
set(CMAKE_IGNORE_PREFIX_PATH / /usr /usr/local)
set(BACKSTAY_CUDA OFF CACHE BOOL "Build the CUDA back end")
# This Protobuf's headers call Abseil, which CMake's module for it doesn't know.
add_link_options(LINKER:--copy-dt-needed-entries)

FetchContent_Declare(darts
  URL http://chasen.org/~taku/software/darts/src/darts-0.32.tar.gz
  URL_HASH SHA256=0dfc0b82f0a05d93b92acf849368e54bf93f1de8ffb31ba0a21e45ab9e269285)
FetchContent_Declare(protozero
  GIT_REPOSITORY https://github.com/mapbox/protozero.git
  GIT_TAG v1.7.1
  SOURCE_SUBDIR none)
FetchContent_Declare(Gloo
  GIT_REPOSITORY https://github.com/pytorch/gloo.git
  GIT_TAG 5b143513263133af2b95547e97c07cebeb72bf72
  GIT_SUBMODULES ""
  SOURCE_SUBDIR none
  OVERRIDE_FIND_PACKAGE)
FetchContent_MakeAvailable(darts protozero Gloo)
set(DARTS_INCLUDE_DIR ${darts_SOURCE_DIR})
set(PROTOZERO_INCLUDE_DIR ${protozero_SOURCE_DIR}/include)

# Only Gloo's TCP transport.
block()
  set(GLOO_VERSION_MAJOR 0)
  set(GLOO_VERSION_MINOR 5)
  set(GLOO_VERSION_PATCH 0)
  set(GLOO_HAVE_TRANSPORT_TCP ON)
  set(source ${gloo_SOURCE_DIR}/gloo)
  configure_file(${source}/config.h.in ${gloo_BINARY_DIR}/gloo/config.h)
  # This leaves out a query of a link's speed, which today's kernel headers break.
  file(CONFIGURE OUTPUT ${gloo_BINARY_DIR}/old/linux/version.h
    CONTENT "#define LINUX_VERSION_CODE 0\n#define KERNEL_VERSION(...) 1\n")
  file(GLOB transport ${source}/transport/*.cc ${source}/transport/tcp/*.cc)
  add_library(gloo STATIC ${transport} ${source}/common/linux.cc ${source}/common/logging.cc)
  target_include_directories(gloo SYSTEM PUBLIC ${gloo_SOURCE_DIR} ${gloo_BINARY_DIR})
  target_include_directories(gloo PRIVATE ${gloo_BINARY_DIR}/old)
  # It counts on what older standard libraries happened to include.
  target_compile_options(gloo PRIVATE -w "SHELL:-include array" "SHELL:-include cstdint")
endblock()
