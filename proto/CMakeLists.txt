find_package(Protobuf REQUIRED)
find_program(GRPC_CPP_PLUGIN grpc_cpp_plugin REQUIRED)
pkg_check_modules(grpc REQUIRED IMPORTED_TARGET GLOBAL grpc++)

set(generated ${PROJECT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated})

# backstay_proto(TARGET NAME SUFFIX PROTOC_FLAGS...): the code generated from proto/NAME.proto. It
# is included as a system header, which keeps it out of our warnings.
function(backstay_proto target name suffix)
  set(outputs ${generated}/proto/${name}.${suffix}.cc ${generated}/proto/${name}.${suffix}.h)
  add_custom_command(
    OUTPUT ${outputs}
    COMMAND protobuf::protoc -I ${PROJECT_SOURCE_DIR} ${ARGN}
            ${CMAKE_CURRENT_SOURCE_DIR}/${name}.proto
    DEPENDS manifest.proto ${name}.proto)
  add_library(${target} STATIC ${outputs})
  target_include_directories(${target} SYSTEM PUBLIC ${generated})
  target_link_libraries(${target} PUBLIC protobuf::libprotobuf)
endfunction()

backstay_proto(backstay_manifest_proto manifest pb --cpp_out ${generated})

backstay_proto(backstay_coordinator_proto coordinator pb --cpp_out ${generated})
target_link_libraries(backstay_coordinator_proto PUBLIC backstay_manifest_proto)

backstay_proto(backstay_coordinator_grpc coordinator grpc.pb
  --grpc_out ${generated} --plugin=protoc-gen-grpc=${GRPC_CPP_PLUGIN})
target_link_libraries(backstay_coordinator_grpc PUBLIC backstay_coordinator_proto PkgConfig::grpc)

backstay_proto(backstay_tensorboard_proto tensorboard pb --cpp_out ${generated})
