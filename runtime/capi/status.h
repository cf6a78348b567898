#pragma once

#include <exception>

#include "include/backstay.h"

namespace backstay::capi {

// Keeps the message for backstay_error(), and returns the status.
int note_error(const std::exception& error);

// No exception crosses the C API.
template <class Body>
int status_of(Body body) noexcept {
  try {
    body();
    return BACKSTAY_OK;
  } catch (const std::exception& error) {
    return note_error(error);
  }
}

}  // namespace backstay::capi
