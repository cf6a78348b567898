#pragma once

#include <string>
#include <vector>

namespace backstay::report {

// Text in columns, for a terminal or a page.
struct Table {
  // For each column, '<' or '>'.
  std::string alignment;
  std::vector<std::string> heads;
  std::vector<std::vector<std::string>> rows;

  // Lines with no control characters in them.
  std::string text() const;
};

// "97.5%", with more digits where that would round to all or nothing.
std::string format_share(double share);

}  // namespace backstay::report
