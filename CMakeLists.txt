cmake_minimum_required(VERSION 3.25)
project(Backstay VERSION 0.1.0 LANGUAGES C CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_INSTALL_LIBDIR lib)
set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME programs)
set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_FLAGS_RELEASE "-O2")

find_program(CCACHE ccache)
if(CCACHE)
  set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} ${CCACHE})
endif()

cmake_path(GET CMAKE_CXX_COMPILER PARENT_PATH compiler_folder)
if(EXISTS ${compiler_folder}/../conda-meta)
  include(deploy/conda/sources.cmake)
elseif(SKBUILD)
  # pip has no Makefile to do this first.
  execute_process(COMMAND ${PROJECT_SOURCE_DIR}/scripts/install-packages build
    COMMAND_ERROR_IS_FATAL ANY)
endif()

add_compile_options(
  "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wno-missing-field-initializers;-Werror>")
# A warning that is new in a later compiler must not stop a user's build.
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_GREATER_EQUAL 13)
  add_compile_options(-Wno-error)
endif()
add_link_options(LINKER:--as-needed)
include_directories(${PROJECT_SOURCE_DIR})

option(BACKSTAY_FUZZ "Instrument for the libFuzzer targets in tests/fuzz; needs Clang" OFF)
if(BACKSTAY_FUZZ)
  add_compile_options(-O1 -fsanitize=fuzzer-no-link,address,undefined -fno-sanitize-recover=all)
  add_link_options(-fsanitize=address,undefined)
endif()

set(BACKSTAY_SANITIZE "" CACHE STRING "address,undefined or thread; needs GCC")
if(BACKSTAY_SANITIZE)
  set(CMAKE_CXX_FLAGS_RELEASE "-O1 -g1")
  # Instrumented code sets off false warnings.
  add_compile_options(-fsanitize=${BACKSTAY_SANITIZE} -fno-sanitize-recover=all -Wno-error)
  # As a shared library beside ASan's, UBSan's runtime ignores log_path. Modules use the program's.
  set(runtime
    -fsanitize=${BACKSTAY_SANITIZE} -static-libasan -static-libubsan -static-libtsan -rdynamic)
  add_link_options("$<$<STREQUAL:$<TARGET_PROPERTY:TYPE>,EXECUTABLE>:${runtime}>")
endif()

find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)

# Our vector code needs a size that is known at compile time, and SSE isn't worth its build time.
set(BACKSTAY_HIGHWAY_TARGETS
  "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SSE4|HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128|HWY_RVV)")

include(kernels/cuda/toolkit.cmake)

add_subdirectory(base)
add_subdirectory(proto)
add_subdirectory(ckpt)
add_subdirectory(kernels)
add_subdirectory(runtime)
add_subdirectory(python)
add_subdirectory(deploy)
add_subdirectory(examples)
add_subdirectory(bench/ckpt)
add_subdirectory(bench/coordinator)

include(CTest)
if(BUILD_TESTING)
  add_subdirectory(tests)
endif()
