find_package(fmt REQUIRED)
find_package(spdlog REQUIRED)
pkg_check_modules(isal REQUIRED IMPORTED_TARGET libisal)

add_library(backstay_base STATIC
  checksum.cc error.cc fd.cc log.cc mapping.cc process.cc socket.cc units.cc worker.cc)
target_link_libraries(backstay_base
  PUBLIC fmt::fmt Threads::Threads
  PRIVATE spdlog::spdlog PkgConfig::isal)
