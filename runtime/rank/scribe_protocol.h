#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "ckpt/layout.h"

// What a program and its scribe say to each other: one Answer for each Errand. The scribe keeps
// Protobuf, curl and OpenSSL out of the program's process.
namespace backstay::rank {

struct Errand {
  // `write` and `read` come with a slot's descriptor.
  enum class Kind { begin, write, commit, open, read, close };

  Kind kind = Kind::close;
  std::string path;
  std::int64_t step = 0;
  std::int64_t piece = 0;
  std::int64_t pieces = 1;
  // A `write` without it has the layout of the one before.
  std::optional<ckpt::Layout> layout;
};

struct Answer {
  ExitStatus status = ExitStatus::finished;
  std::string error;
  std::int64_t step = 0;
  std::vector<ckpt::LogicalTensor> tensors;
};

std::string encode(const Errand& errand);
std::string encode(const Answer& answer);
Errand decode_errand(std::string_view bytes);
Answer decode_answer(std::string_view bytes);

}  // namespace backstay::rank
