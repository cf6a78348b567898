#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

// The meaning of --data-path's and --split's words. These throw InputError.
namespace backstay::data {

struct Part {
  std::string path;
  // Its share in trillionths, so that 30 and 70 blend just as 0.3 and 0.7 do. 0 if none was given.
  std::int64_t weight = 0;
};

// Leaves out the parts that were given a weight of 0. At least one remains.
std::vector<Part> parse_blend(const std::vector<std::string>& words);
// The same blend, from any working folder.
std::vector<std::string> with_absolute_paths(const std::vector<std::string>& words);

// Where training, validation and test begin and end, from 0 to 1.
using Cuts = std::array<double, 4>;
Cuts parse_split(const std::string& text);

}  // namespace backstay::data
