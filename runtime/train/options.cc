#include "runtime/train/options.h"

#include <filesystem>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/units.h"
#include "runtime/train/flags.h"
#include "runtime/train/parameters.h"
#include "runtime/train/text_file.h"

namespace backstay::train {
namespace {

std::map<std::string, std::string> values_with(Flag::Role role, TrainOptions options) {
  std::map<std::string, std::string> values;
  for (const Flag& flag : flags_of(options)) {
    if (flag.role == role) {
      values[flag.name] = flag.text();
    }
  }
  return values;
}

std::string abbreviate(double count) {
  if (count >= 1e9) {
    return fmt::format("{:.1f}B", count / 1e9);
  }
  return count >= 1e6 ? fmt::format("{:.1f}M", count / 1e6) : fmt::format("{}", count);
}

// A path may hold any bytes but JSON only Unicode, so each byte travels as one code point.
std::string widen(const std::string& bytes) {
  std::string text;
  for (const unsigned char byte : bytes) {
    if (byte >= 0x80) {
      text += static_cast<char>(0xc0 | byte >> 6);
    }
    text += static_cast<char>(byte & (byte >= 0x80 ? 0xbf : 0x7f));
  }
  return text;
}

std::string narrow(const std::string& text) {
  std::string bytes;
  unsigned lead = 0;
  for (const unsigned char byte : text) {
    if (byte >= 0xc0) {
      lead = byte;
    } else {
      bytes += static_cast<char>(byte >= 0x80 ? lead << 6 | (byte & 0x3f) : byte);
    }
  }
  return bytes;
}

}  // namespace

std::string to_json(const TrainOptions& options) {
  TrainOptions copy = options;
  copy.data_path = widen(copy.data_path);
  nlohmann::json json = {{"ranks", options.ranks}};
  for (const Flag& flag : flags_of(copy)) {
    std::visit([&](const auto* member) { json[flag.name] = *member; }, flag.value);
  }
  return json.dump();
}

TrainOptions from_json(const std::string& text) {
  TrainOptions options;
  try {
    const auto json = nlohmann::json::parse(text);
    json.at("ranks").get_to(options.ranks);
    for (const Flag& flag : flags_of(options)) {
      std::visit([&](auto* member) { json.at(flag.name).get_to(*member); }, flag.value);
    }
  } catch (const nlohmann::json::exception& error) {
    throw InputError("cannot read the training options: {}", error.what());
  }
  options.data_path = narrow(options.data_path);
  return options;
}

std::map<std::string, std::string> identity(const TrainOptions& options) {
  auto values = values_with(Flag::Role::identity, options);
  values["--data-path"] =
      options.mock_data
          ? "mock data"
          : fingerprint(map_text_file(options.data_path, options.architecture.sequence).bytes());
  return values;
}

std::map<std::string, std::string> settings(const TrainOptions& options) {
  return values_with(Flag::Role::setting, options);
}

std::string describe(const TrainOptions& options) {
  const Architecture& shape = options.architecture;
  const std::string data = options.mock_data
                               ? "mock data"
                               : std::filesystem::path(options.data_path).filename().native();
  return fmt::format("{} Llama, {}, {} parameters, {}{}, {} x {} tokens a step, on {}",
                     options.model, format_count(shape.layers, "layer"),
                     abbreviate(ParameterMap(shape).count()), name_of(options.precision()),
                     options.device == "cpu" ? "" : " with CUDA", options.global_batch,
                     shape.sequence, data);
}

std::int64_t tokens_per_step(const TrainOptions& options) {
  return options.global_batch * options.architecture.sequence;
}

}  // namespace backstay::train
