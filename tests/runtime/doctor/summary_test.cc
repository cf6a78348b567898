#include "runtime/doctor/summary.h"

#include <gtest/gtest.h>

namespace backstay::doctor {
namespace {

std::string summary_of(const std::vector<double>& rates) {
  std::vector<HostFinding> findings;
  findings.reserve(rates.size());
  for (const double rate : rates) {
    findings.push_back({{"link", Severity::ok, fmt::format("{}/s", rate), rate},
                        fmt::format("n{}", findings.size())});
  }
  mark_laggards(findings);
  return summary_as_text(findings, static_cast<int>(rates.size()));
}

TEST(Summary, NamesANodeUnderHalfOfTheMedianAndThenTheSlowestSoundOne) {
  EXPECT_EQ(summary_of({100, 49, 900, 50, 110}),
            "warning  link               n1: 49/s: only 49% of the median\n"
            "ok       link               n3: 50/s (the slowest of 4)\n"
            "5 nodes: 0 failures, 1 warning\n");
}

TEST(Summary, TwoNodesHaveNoMedianToLagBehind) {
  EXPECT_TRUE(summary_of({100, 1}).ends_with("0 warnings\n"));
}

TEST(Summary, ManyNodesWithOneComplaintTakeOneLine) {
  std::vector<HostFinding> findings(1000, {{"io_uring", Severity::failed, "refused"}});
  for (int node = 0; HostFinding & finding : findings) {
    finding.host = fmt::format("n{:03}", node++);
  }
  EXPECT_EQ(summary_as_text(findings, 1000),
            "failed   io_uring           n000, n001, n002, n003, n004, n005, n006, n007, 992 more: "
            "refused\n1000 nodes: 1000 failures, 0 warnings\n");
}

}  // namespace
}  // namespace backstay::doctor
