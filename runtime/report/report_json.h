#pragma once

#include <nlohmann/json.hpp>
#include <optional>

#include "runtime/report/account.h"

// What the commands' JSON has in common. It is a heavy header, so only source files include it.
namespace backstay::report {

using Json = nlohmann::ordered_json;

template <class Kind>
Json or_null(const std::optional<Id<Kind>>& id) {
  return id ? Json(id->value) : Json();
}

inline Json by_cause(const TimeByCause& times) {
  Json json;
  for (std::size_t cause = 0; cause < kCauses.size(); ++cause) {
    json[std::string(kCauses[cause].key)] = times[cause].count();
  }
  return json;
}

// With its newline. An indent of -1 gives one line.
inline std::string dump(const Json& json, int indent = 2) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace backstay::report
