#pragma once

#include <nlohmann/json.hpp>
#include <optional>

#include "base/clock.h"
#include "base/ids.h"

// Our basic types as JSON. It is a heavy header, so only source files include it.
namespace nlohmann {

template <class Kind>
struct adl_serializer<backstay::Id<Kind>> {
  static void to_json(json& out, backstay::Id<Kind> id) { out = id.value; }
  static void from_json(const json& in, backstay::Id<Kind>& id) { in.get_to(id.value); }
};

template <>
struct adl_serializer<backstay::Seconds> {
  static void to_json(json& out, backstay::Seconds time) { out = time.count(); }
  static void from_json(const json& in, backstay::Seconds& time) {
    time = backstay::Seconds(in.get<double>());
  }
};

template <class Value>
struct adl_serializer<std::optional<Value>> {
  static void to_json(json& out, const std::optional<Value>& value) {
    out = value ? json(*value) : json();
  }
  static void from_json(const json& in, std::optional<Value>& value) {
    value = in.is_null() ? std::nullopt : std::optional(in.get<Value>());
  }
};

}  // namespace nlohmann

namespace backstay {

inline std::string to_msgpack(const nlohmann::json& value) {
  std::string bytes;
  nlohmann::json::to_msgpack(value, bytes);
  return bytes;
}

}  // namespace backstay
