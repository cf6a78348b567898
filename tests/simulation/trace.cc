#include "tests/simulation/trace.h"

#include <regex>

#include "runtime/report/event_log.h"

namespace backstay::simulation {
namespace {

std::string abridge(const google::protobuf::Message& message) {
  static const std::regex checkpoint(R"((checkpoint )?\{ generation: (\d+) step: (\d+) \})");
  static const std::regex noise(
      R"(terms \{[^}]*\} |\w*seconds\w*: \S+ |roles \{[^}]*\} |pieces \{ (pieces \{[^}]*\} )*\} )");
  const std::string text = std::regex_replace(message.ShortDebugString(), noise, "");
  return std::regex_replace(text, checkpoint, "$2/$3");
}

}  // namespace

std::string describe(const proto::Report& report) {
  return abridge(report);
}

std::string describe(const proto::Command& command) {
  return abridge(command);
}

std::string describe(const report::Event& event) {
  std::string line = report::to_json_line(event, 0);
  line.pop_back();
  return line;
}

}  // namespace backstay::simulation
