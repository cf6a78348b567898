# libFuzzer targets for our parsers. `make fuzzers` links them with Clang; any other build only
# compiles them, so that they can't rot.
add_custom_target(fuzzers)
foreach(name aws_files codec manifest piece safetensors token_index)
  if(BACKSTAY_FUZZ)
    add_executable(fuzz_${name} ${name}.cc)
    target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
    add_dependencies(fuzzers fuzz_${name})
  else()
    add_library(fuzz_${name} OBJECT ${name}.cc)
  endif()
  target_link_libraries(fuzz_${name} PRIVATE backstay_ckpt backstay_train_data)
endforeach()
