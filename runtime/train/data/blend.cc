#include "runtime/train/data/blend.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <filesystem>
#include <numeric>
#include <optional>

#include "base/error.h"

namespace backstay::data {
namespace {

std::optional<double> number_in(const std::string& word) {
  double number = 0;
  const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), number);
  const bool whole = error == std::errc() && end == word.data() + word.size();
  return whole && std::isfinite(number) ? std::optional(number) : std::nullopt;
}

std::vector<std::string> fields_of(const std::string& text, const char* separators) {
  std::vector<std::string> fields;
  for (std::size_t at = text.find_first_not_of(separators); at != std::string::npos;) {
    const std::size_t end = text.find_first_of(separators, at);
    fields.push_back(text.substr(at, end - at));
    at = text.find_first_not_of(separators, end);
  }
  return fields;
}

bool is_weight(const std::string& word) {
  std::error_code unreadable;
  return number_in(word) && !std::filesystem::is_regular_file(word, unreadable) &&
         !std::filesystem::exists(word + ".idx", unreadable);
}

// Scripts keep a blend in one variable, and may quote it.
std::vector<std::string> unquoted(const std::vector<std::string>& words) {
  if (std::error_code unreadable;
      words.size() == 1 && !std::filesystem::exists(words.front(), unreadable)) {
    auto fields = fields_of(words.front(), " \t\r\n");
    if (fields.size() > 1 && number_in(fields.front())) {
      return fields;
    }
  }
  return words;
}

bool has_weights(const std::vector<std::string>& words) {
  bool paired = words.size() % 2 == 0;
  for (std::size_t index = 0; index < words.size(); index += 2) {
    paired = paired && number_in(words[index]);
  }
  if (const auto stray = std::ranges::find_if(words, is_weight); !paired && stray != words.end()) {
    throw InputError("--data-path has the weight {}, but is not all pairs of a weight and a prefix",
                     *stray);
  }
  return paired;
}

}  // namespace

std::vector<Part> parse_blend(const std::vector<std::string>& given) {
  const std::vector<std::string> words = unquoted(given);
  if (words.empty() || std::ranges::any_of(words, &std::string::empty)) {
    throw InputError("there is no data to train on; give --data-path FILE or --mock-data");
  }
  std::vector<Part> parts;
  if (!has_weights(words)) {
    for (const std::string& path : words) {
      parts.push_back({path});
    }
    return parts;
  }
  double sum = 0;
  for (std::size_t index = 0; index < words.size(); index += 2) {
    if (*number_in(words[index]) < 0) {
      throw InputError("--data-path gives {} the negative weight {}", words[index + 1],
                       words[index]);
    }
    sum += *number_in(words[index]);
  }
  if (sum == 0 || !std::isfinite(sum)) {
    throw InputError("--data-path has weights that add up to {}", sum);
  }
  for (std::size_t index = 0; index < words.size(); index += 2) {
    if (const double weight = *number_in(words[index]); weight > 0) {
      parts.push_back({words[index + 1], std::max(1LL, std::llround(weight / sum * 1e12))});
    }
  }
  return parts;
}

std::vector<std::string> with_absolute_paths(const std::vector<std::string>& given) {
  std::vector<std::string> words = unquoted(given);
  const std::size_t stride = has_weights(words) ? 2 : 1;
  for (std::size_t index = stride - 1; index < words.size(); index += stride) {
    words[index] = std::filesystem::absolute(words[index]);
  }
  return words;
}

Cuts parse_split(const std::string& text) {
  std::vector<double> shares;
  for (const std::string& field : fields_of(text, ", /'\"")) {
    shares.push_back(number_in(field).value_or(-1));
  }
  const double sum = std::accumulate(shares.begin(), shares.end(), 0.0);
  if (shares.empty() || shares.size() > 3 || std::ranges::min(shares) < 0 || sum == 0 ||
      !std::isfinite(sum)) {
    throw InputError(
        "--split: '{}' is no split; give the shares of training, validation and test, as in 98,2,0",
        text);
  }
  shares.resize(3);
  // These are Megatron's operations, so that a cut rounds as it does there.
  Cuts cuts = {};
  for (std::size_t split = 0; split < shares.size(); ++split) {
    cuts[split + 1] = std::min(1.0, cuts[split] + shares[split] / sum);
  }
  return cuts;
}

}  // namespace backstay::data
