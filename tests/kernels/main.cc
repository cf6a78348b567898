#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <cstdlib>

// BACKSTAY_TEST_VECTORS=avx2 or scalar has the CPU kernels run as on an older processor.
int main(int argc, char** argv) {
  if (const char* vectors = std::getenv("BACKSTAY_TEST_VECTORS")) {
    const bool scalar = std::string_view(vectors) == "scalar";
    hwy::DisableTargets(HWY_AVX3_DL | HWY_AVX3 | (scalar ? HWY_AVX2 : 0));
  }
  testing::InitGoogleTest(&argc, argv);
  return RUN_ALL_TESTS();
}
