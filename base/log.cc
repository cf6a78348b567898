#include "base/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_color_sinks.h>

#include <memory>

namespace backstay {
namespace {

spdlog::logger& logger() {
  // Never destroyed, so that threads may still log while the process exits.
  static spdlog::logger* const instance = [] {
    auto sink = std::make_shared<spdlog::sinks::stderr_color_sink_mt>();
    auto* made = new spdlog::logger("backstay", std::move(sink));
    made->set_pattern("%n: %^%l%$: %v");
    return made;
  }();
  return *instance;
}

}  // namespace

void log_note(std::string_view message) {
  logger().info(message);
}

void log_warning(std::string_view message) {
  logger().warn(message);
}

void log_error(std::string_view message) {
  logger().error(message);
}

}  // namespace backstay
