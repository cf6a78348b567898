// The input is a safetensors file. Whatever is imported from it must be a sound checkpoint.

#include <cstdlib>

#include "ckpt/exchange.h"
#include "ckpt/verify.h"
#include "tests/ckpt/memory_store.h"
#include "tests/fuzz/target.h"

void fuzz(std::string_view input) {
  using namespace backstay::ckpt;
  MemoryStore store;
  store.files["file"] = input;
  Import import(store, {"file"});
  import.commit_to(store, backstay::Generation(1), [](std::uint64_t) {});
  if (!verify(store, import.head().checkpoint).empty()) {
    std::abort();
  }
}
