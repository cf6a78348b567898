#pragma once

#include <cstdint>
#include <string>

#include "base/fd.h"

// Between a doctor and each of its probes: programs of their own that stand in for ranks, so that
// the kernels stay out of `backstay`. A probe sends its device's rate, then its cards, each of
// which is answered with every rank's, and then the all-reduce's rate. An error may come instead
// of any of these.
namespace backstay::doctor {

struct ProbeMessage {
  enum class Kind : std::uint64_t { card, rate, error };

  Kind kind = Kind::error;
  double rate = 0;
  std::string text;
};

struct ProbeHeader {
  ProbeMessage::Kind kind;
  double rate;
  std::uint64_t text_bytes;
};

inline void send(const Fd& socket, const ProbeMessage& message) {
  const ProbeHeader header{message.kind, message.rate, message.text.size()};
  write_all(socket, std::as_bytes(std::span(&header, 1)), "the probe's socket");
  write_all(socket, bytes_of(message.text), "the probe's socket");
}

inline ProbeMessage receive(const Fd& socket) {
  ProbeHeader header{};
  read_all(socket, std::as_writable_bytes(std::span(&header, 1)), "the probe's socket");
  ProbeMessage message{header.kind, header.rate, std::string(header.text_bytes, '\0')};
  read_all(socket, std::as_writable_bytes(std::span(message.text)), "the probe's socket");
  return message;
}

}  // namespace backstay::doctor
