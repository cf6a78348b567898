#pragma once

#include <string_view>

namespace backstay {

// One whole line on standard error. Thread-safe.
void log_note(std::string_view message);
void log_warning(std::string_view message);
void log_error(std::string_view message);

}  // namespace backstay
