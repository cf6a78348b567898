#pragma once

#include <algorithm>
#include <string_view>

namespace backstay::data {

// Removes the first line from `text`, and returns it with no byte order mark and no line ending.
// Files that were joined by `cat` have such marks on later lines too.
inline std::string_view take_line(std::string_view& text) {
  constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
  std::string_view line = text.substr(0, text.find('\n'));
  text.remove_prefix(std::min(line.size() + 1, text.size()));
  line.remove_prefix(line.starts_with(kByteOrderMark) ? kByteOrderMark.size() : 0);
  line.remove_suffix(line.ends_with('\r') ? 1 : 0);
  return line;
}

inline bool is_blank(std::string_view line) {
  return line.find_first_not_of(" \t") == std::string_view::npos;
}

}  // namespace backstay::data
