# What is installed, and the Debian packages of it.

install(TARGETS backstay backstay-data backstay-probe backstay-trainer)
install(FILES ${PROJECT_SOURCE_DIR}/python/host.py TYPE LIB RENAME backstay-host.py)
install(DIRECTORY helm prometheus slurm DESTINATION share/backstay)
if(BACKSTAY_CUDA)
  install(TARGETS backstay-cuda DESTINATION lib COMPONENT cuda)
  if(SKBUILD)
    # Where PyTorch's wheels put NVIDIA's libraries.
    set(nvidia $ORIGIN/../../nvidia)
    set_target_properties(backstay-cuda PROPERTIES
      INSTALL_RPATH "${nvidia}/cu13/lib;${nvidia}/cudnn/lib;${nvidia}/nccl/lib")
  endif()
endif()

# find_package(Backstay) gives Backstay::backstay, the C API.
include(CMakePackageConfigHelpers)
set_target_properties(backstay_c PROPERTIES EXPORT_NAME backstay)
install(TARGETS backstay_c EXPORT BackstayConfig INCLUDES DESTINATION include)
install(FILES ${PROJECT_SOURCE_DIR}/include/backstay.h TYPE INCLUDE)
install(EXPORT BackstayConfig NAMESPACE Backstay:: DESTINATION lib/cmake/Backstay)
write_basic_package_version_file(BackstayConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/BackstayConfigVersion.cmake
  DESTINATION lib/cmake/Backstay)

# A wheel is the Python package, with all of the above inside it.
if(SKBUILD)
  return()
endif()

# link(PATH TARGET): installs a symbolic link.
function(link path target)
  cmake_path(GET path FILENAME name)
  cmake_path(GET path PARENT_PATH folder)
  file(CREATE_LINK ${target} ${CMAKE_CURRENT_BINARY_DIR}/${name} SYMBOLIC)
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/${name} DESTINATION ${folder})
endfunction()

install(DIRECTORY ${PROJECT_SOURCE_DIR}/python/backstay DESTINATION share/backstay/python
  PATTERN __pycache__ EXCLUDE)
link(share/backstay/python/backstay/bin ../../../../bin)
link(share/backstay/python/backstay/lib ../../../../lib)
link(lib/python3/dist-packages/backstay ../../../share/backstay/python/backstay)

install(DIRECTORY ${PROJECT_SOURCE_DIR}/docs ${PROJECT_SOURCE_DIR}/examples
  DESTINATION share/doc/backstay USE_SOURCE_PERMISSIONS
  PATTERN __pycache__ EXCLUDE PATTERN CMakeLists.txt EXCLUDE)
# The manual and the examples name its files.
link(share/doc/backstay/deploy ../../backstay)
install(FILES ${PROJECT_SOURCE_DIR}/README.md DESTINATION share/doc/backstay)
install(FILES systemd/backstay@.service DESTINATION lib/systemd/system)
install(FILES systemd/backstay.conf DESTINATION lib/sysusers.d)

# completion(SHELL FOLDER NAME): installs the script that the program prints.
function(completion shell folder name)
  set(script ${CMAKE_CURRENT_BINARY_DIR}/completion.${shell})
  install(CODE "execute_process(COMMAND \"$<TARGET_FILE:backstay>\" completion ${shell}
    OUTPUT_FILE \"${script}\" COMMAND_ERROR_IS_FATAL ANY)")
  install(FILES ${script} DESTINATION ${folder} RENAME ${name})
endfunction()

completion(bash share/bash-completion/completions backstay)
completion(fish share/fish/vendor_completions.d backstay.fish)
completion(zsh share/zsh/vendor-completions _backstay)

# The CUDA back end is a package of its own, so a machine with no GPU needs nothing of NVIDIA's.
set(CPACK_GENERATOR DEB)
set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_PACKAGE_CONTACT "The Backstay developers")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "Fault-tolerant training runtime with tiered checkpointing")
set(CPACK_PACKAGE_DIRECTORY ${PROJECT_BINARY_DIR}/packages)
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PROGRAMS_PACKAGE_NAME backstay)
set(CPACK_DEBIAN_PROGRAMS_DESCRIPTION "The backstay command, the C API and the Python package.")
set(CPACK_DEBIAN_CUDA_PACKAGE_NAME backstay-cuda)
set(CPACK_DEBIAN_CUDA_DESCRIPTION "The built-in trainer's back end for NVIDIA GPUs.")
set(CPACK_DEBIAN_CUDA_PACKAGE_DEPENDS "backstay (= ${PROJECT_VERSION})")
include(CPack)
