#pragma once

#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <cstdlib>

namespace backstay {

// Checks a RapidCheck property with a fixed seed, unless RC_PARAMS gives another.
template <class Property>
void check_property(Property property) {
  setenv("RC_PARAMS", "seed=1", 0);
  EXPECT_TRUE(rc::check(property));
}

}  // namespace backstay
