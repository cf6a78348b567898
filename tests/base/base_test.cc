#include <gtest/gtest.h>

#include "base/checksum.h"
#include "base/clock.h"
#include "base/units.h"

namespace backstay {
namespace {

TEST(Checksum, IsCrc32cAndContinuesAcrossParts) {
  constexpr std::uint32_t kCheckValue = 0xE3069283;  // The standard's value for "123456789".
  EXPECT_EQ(checksum(bytes_of("123456789")), kCheckValue);
  EXPECT_EQ(checksum(bytes_of("6789"), checksum(bytes_of("12345"))), kCheckValue);
}

TEST(WatchClock, DoesNotCountTheTimeThatItsReaderSlept) {
  WatchClock clock;
  const Instant start = clock.read(Instant(Seconds(100)));
  EXPECT_EQ(clock.read(Instant(Seconds(100.125))) - start, Seconds(0.125));
  EXPECT_EQ(clock.read(Instant(Seconds(900))) - start, Seconds(0.125) + WatchClock::kLongestGap);
}

TEST(Units, RoundIntoTheNextUnit) {
  EXPECT_EQ(format_bytes(1023), "1023 B");
  EXPECT_EQ(format_bytes(1536 * kMiB), "1.5 GiB");
  EXPECT_EQ(format_duration(Seconds(0.0234)), "23 ms");
  EXPECT_EQ(format_duration(Seconds(0.9999)), "1.0 s");
  EXPECT_EQ(format_duration(Seconds(59.99)), "1m 00s");
  EXPECT_EQ(format_duration(Seconds(7800)), "2h 10m");
}

}  // namespace
}  // namespace backstay
