#include "ckpt/safetensors.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/error.h"

namespace backstay::ckpt {
namespace {

using nlohmann::json;

constexpr std::uint64_t kLargestHeader = 100'000'000;
constexpr const char* kMetadata = "__metadata__";
// The header, an entry, and its shape.
constexpr int kDeepest = 3;

std::string code_of(DType type) {
  std::string code(name_of(type));
  std::ranges::transform(code, code.begin(), [](unsigned char c) { return std::toupper(c); });
  return code;
}

DType parse_type(const std::string& code) {
  for (int number = 1; size_of(static_cast<DType>(number)) > 0; ++number) {
    if (code_of(static_cast<DType>(number)) == code) {
      return static_cast<DType>(number);
    }
  }
  throw Error("checkpoints have no type {}", code);
}

Shape parse_numbers(const json& list) {
  if (!list.is_array() ||
      !std::all_of(list.begin(), list.end(), std::mem_fn(&json::is_number_unsigned))) {
    throw Error("its shape and offsets must be lists of whole numbers");
  }
  return list.get<Shape>();
}

Slice parse_entry(const std::string& name, const json& entry, std::uint64_t data_bytes) try {
  const Shape range = parse_numbers(entry.at("data_offsets"));
  const LogicalTensor tensor{name, parse_type(entry.at("dtype")), parse_numbers(entry.at("shape"))};
  Slice slice = whole(tensor, range.empty() ? 0 : range[0]);
  if (range.size() != 2 || static_cast<std::uint64_t>(range[1]) != slice.offset + slice.bytes()) {
    throw Error("its offsets don't fit its shape");
  }
  if (slice.offset > data_bytes || slice.bytes() > data_bytes - slice.offset) {
    throw Error("the file is cut short before its end");
  }
  validate(slice, data_bytes);
  return slice;
} catch (const std::exception& error) {
  throw Error("tensor {}: {}", name.substr(0, kLongestName), error.what());
}

// Each entry is dropped once it is parsed, so that many tensors take little memory.
SafetensorsHeader parse_header(const std::string& text, std::uint64_t data_bytes) {
  SafetensorsHeader header;
  std::string key;
  const auto take = [&](int depth, json::parse_event_t event, json& parsed) {
    using Event = json::parse_event_t;
    if (depth > kDeepest) {
      throw Error("its header is nested too deeply");
    }
    if (depth != 1 || event == Event::object_start) {
      return true;
    }
    if (event == Event::key) {
      key = std::exchange(parsed, "entry");
      return true;
    }
    if (key != kMetadata) {
      header.tensors.push_back(parse_entry(key, parsed, data_bytes));
    } else if (!parsed.is_null()) {
      parsed.get_to(header.metadata);
    }
    return false;
  };
  if (!json::parse(text, take).is_object()) {
    throw Error("its header is not a JSON object");
  }
  return header;
}

SafetensorsHeader read_header(Store::Reader& file) {
  std::uint64_t length = 0;
  if (file.size() >= sizeof length) {
    file.read(0, std::as_writable_bytes(std::span(&length, 1)), {});
  }
  const std::string_view start = text_of(std::as_bytes(std::span(&length, 1)));
  if (start == "version ") {
    throw Error("it is a Git LFS pointer; fetch the file with `git lfs pull`");
  }
  if (start.starts_with("PK\3\4")) {
    throw Error("it is a zip archive, as torch.save writes; save it with the safetensors package");
  }
  if (length == 0 || length > kLargestHeader || length > file.size() - sizeof length) {
    throw Error("it doesn't start with the length of a header");
  }
  std::string text(length, '\0');
  file.read(sizeof length, std::as_writable_bytes(std::span(text)), {});
  const std::uint64_t data_start = sizeof length + length;
  SafetensorsHeader header = parse_header(text, file.size() - data_start);
  std::ranges::sort(header.tensors, {},
                    [](const Slice& slice) { return std::pair(slice.offset, slice.count); });
  std::uint64_t end = data_start;
  for (Slice& slice : header.tensors) {
    slice.offset += data_start;
    if (slice.offset != std::exchange(end, slice.offset + slice.bytes())) {
      throw Error("tensor {} overlaps another, or follows a gap", slice.tensor.name);
    }
  }
  if (end != file.size()) {
    throw Error("it has bytes after its last tensor");
  }
  return header;
}

}  // namespace

SafetensorsHeader read_safetensors_header(Store::Reader& file, const std::string& name) {
  try {
    return read_header(file);
  } catch (const std::exception& error) {
    throw InputError("{} can't be read as safetensors: {}", name, error.what());
  }
}

std::string make_safetensors_header(std::span<const LogicalTensor* const> tensors,
                                    const std::map<std::string, std::string>& metadata) {
  std::string text = fmt::format("{{\"{}\":{}", kMetadata, json(metadata).dump());
  std::uint64_t end = 0;
  for (const LogicalTensor* tensor : tensors) {
    const std::uint64_t begin = std::exchange(end, end + whole(*tensor, 0).bytes());
    text += fmt::format(R"(,{}:{{"dtype":"{}","shape":[{}],"data_offsets":[{},{}]}})",
                        json(label_of(*tensor)).dump(), code_of(tensor->dtype),
                        fmt::join(tensor->shape, ","), begin, end);
  }
  text += '}';
  const std::uint64_t length = round_up(text.size(), sizeof length);
  if (length > kLargestHeader) {
    throw InputError("{} tensors are too many for one safetensors file", tensors.size());
  }
  text.resize(length, ' ');
  return text.insert(0, text_of(std::as_bytes(std::span(&length, 1))));
}

}  // namespace backstay::ckpt
