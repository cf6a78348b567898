#include "base/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_color_sinks.h>
#include <strings.h>

#include <algorithm>
#include <cstdlib>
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

// It is in the environment so that it reaches a job's every process.
bool level_is_any_of(std::initializer_list<const char*> names) {
  const char* level = std::getenv("BACKSTAY_LOG_LEVEL");
  return level != nullptr &&
         std::ranges::any_of(names, [&](const char* name) { return strcasecmp(level, name) == 0; });
}

}  // namespace

void log_note(std::string_view message) {
  if (!level_is_any_of({"WARNING", "ERROR", "CRITICAL"})) {
    logger().info(message);
  }
}

void log_warning(std::string_view message) {
  if (!level_is_any_of({"ERROR", "CRITICAL"})) {
    logger().warn(message);
  }
}

void log_error(std::string_view message) {
  logger().error(message);
}

}  // namespace backstay
