find_package(Protobuf REQUIRED)

# backstay_proto(TARGET NAME): the C++ code for proto/NAME.proto. Includes of it are system
# includes, which keeps generated code out of our warnings.
function(backstay_proto target name)
  set(generated ${PROJECT_BINARY_DIR}/generated)
  set(outputs ${generated}/proto/${name}.pb.cc ${generated}/proto/${name}.pb.h)
  add_custom_command(
    OUTPUT ${outputs}
    COMMAND protobuf::protoc -I ${PROJECT_SOURCE_DIR} --cpp_out ${generated}
            ${CMAKE_CURRENT_SOURCE_DIR}/${name}.proto
    DEPENDS manifest.proto ${name}.proto)
  add_library(${target} STATIC ${outputs})
  target_include_directories(${target} SYSTEM PUBLIC ${generated})
  target_link_libraries(${target} PUBLIC protobuf::libprotobuf)
endfunction()

backstay_proto(backstay_manifest_proto manifest)
