#include "runtime/capi/status.h"

#include <string>

#include "runtime/rank/client.h"

namespace backstay::capi {
namespace {

thread_local std::string last_error;

}  // namespace

int note_error(const std::exception& error) {
  last_error = error.what();
  const auto* dismissed = dynamic_cast<const rank::Dismissed*>(&error);
  const ExitStatus status = dismissed != nullptr ? dismissed->status : exit_status_of(error);
  return status == ExitStatus::finished ? BACKSTAY_STOPPED : static_cast<int>(status);
}

}  // namespace backstay::capi

const char* backstay_error() {
  return backstay::capi::last_error.c_str();
}
