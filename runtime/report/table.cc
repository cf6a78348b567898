#include "runtime/report/table.h"

#include <fmt/format.h>

#include <algorithm>

#include "runtime/report/terminal.h"

namespace backstay::report {

std::string Table::text() const {
  std::vector<std::size_t> widths(alignment.size());
  const auto measure = [&](const std::vector<std::string>& row) {
    for (std::size_t column = 0; column < row.size(); ++column) {
      widths[column] = std::max(widths[column], row[column].size());
    }
  };
  std::string text;
  const auto write = [&](const std::vector<std::string>& row) {
    std::string line;
    for (std::size_t column = 0; column < row.size(); ++column) {
      const std::string gap(widths[column] - row[column].size(), ' ');
      line += "  " + (alignment[column] == '<' ? row[column] + gap : gap + row[column]);
    }
    text += printable(line.substr(0, line.find_last_not_of(' ') + 1)) + "\n";
  };
  measure(heads);
  std::ranges::for_each(rows, measure);
  write(heads);
  std::ranges::for_each(rows, write);
  return text;
}

std::string format_share(double share) {
  const bool is_extreme = share > 0 && share < 1 && std::min(share, 1 - share) < 0.001;
  return fmt::format("{:.{}f}%", 100 * share, is_extreme ? 3 : 1);
}

}  // namespace backstay::report
