#include "runtime/train/data/documents.h"

#include <simdjson.h>

#include <algorithm>

#include "base/error.h"
#include "runtime/train/data/lines.h"

namespace backstay::data {
namespace {

namespace json = simdjson::ondemand;
using Texts = std::vector<std::string_view>;

constexpr int kDeepest = 256;
constexpr const char* kNotUtf8 = "not UTF-8; convert the file, as with iconv";

// The parser passes over what isn't asked for, but a damaged line must not pass. Python writes NaN,
// Infinity and integers of any size, and so these are allowed.
void check_value(json::value value, int depth) {
  if (depth > kDeepest) {
    throw InputError("nested more than {} deep", kDeepest);
  }
  std::string_view token = value.raw_json_token();
  token = token.substr(0, token.find_first_of(" \t"));
  if (token.starts_with('{')) {
    for (json::field field : value.get_object()) {
      check_value(field.value(), depth + 1);
    }
  } else if (token.starts_with('[')) {
    for (const json::value element : value.get_array()) {
      check_value(element, depth + 1);
    }
  } else if (token.starts_with('"')) {
    value.get_raw_json_string().value();
  } else if (token != "true" && token != "false" && token != "null" && token != "NaN" &&
             token != "Infinity" && token != "-Infinity") {
    value.get_double().value();
  }
}

Texts texts_of(json::value value, const std::string& key) {
  const auto text_in = [&](json::value each) -> std::string_view {
    if (!each.raw_json_token().starts_with('"')) {
      throw InputError("\"{}\" is not a string or a list of strings", key);
    }
    return each.get_string();
  };
  if (!value.raw_json_token().starts_with('[')) {
    return {text_in(value)};
  }
  Texts texts;
  for (const json::value element : value.get_array()) {
    texts.push_back(text_in(element));
  }
  return texts;
}

// `line` must be followed by simdjson's padding.
void read_record(json::parser& parser, std::string_view line, const std::vector<std::string>& keys,
                 const DocumentSink& sink) try {
  if (line[line.find_first_not_of(" \t")] != '{' || line[line.find_last_not_of(" \t")] != '}') {
    throw InputError("not a whole JSON object; JSON Lines has one on each line");
  }
  std::vector<std::optional<Texts>> found(keys.size());
  json::document record = parser.iterate(line, line.size() + simdjson::SIMDJSON_PADDING);
  for (json::field field : record.get_object()) {
    const std::string_view name = field.unescaped_key();
    if (const auto key = std::ranges::find(keys, name); key != keys.end()) {
      found[key - keys.begin()] = texts_of(field.value(), *key);
    } else {
      check_value(field.value(), 1);
    }
  }
  if (record.current_location().error() != simdjson::OUT_OF_BOUNDS) {
    throw InputError("more follows the JSON object");
  }
  for (std::size_t key = 0; key < keys.size(); ++key) {
    if (!found[key]) {
      throw InputError("no key \"{}\"; --json-keys says which to read", keys[key]);
    }
    sink(key, *found[key]);
  }
} catch (const simdjson::simdjson_error& error) {
  switch (error.error()) {
    case simdjson::UTF8_ERROR:
      throw InputError("{}", kNotUtf8);
    case simdjson::STRING_ERROR:
      throw InputError("a string has a bad escape, or half of a surrogate pair");
    case simdjson::INCORRECT_TYPE:
      throw InputError("not valid JSON: a value is malformed");
    default:
      throw InputError("not valid JSON: {}", error.what());
  }
}

void read_json(std::string_view text, std::int64_t& number, const std::vector<std::string>& keys,
               const DocumentSink& sink) {
  json::parser parser;
  for (; !text.empty(); ++number) {
    if (const std::string_view line = take_line(text); !is_blank(line)) {
      read_record(parser, line, keys, sink);
    }
  }
}

// A document runs from the start of a line that isn't blank to the end of one.
void read_text(std::string_view text, std::int64_t& number, Documents documents,
               const DocumentSink& sink) {
  std::string_view document;
  for (; !text.empty(); ++number) {
    const std::string_view line = take_line(text);
    if (!simdjson::validate_utf8(line)) {
      throw InputError("{}", kNotUtf8);
    }
    if (!is_blank(line)) {
      document = {document.empty() ? line.data() : document.data(), line.data() + line.size()};
    }
    const bool ends = text.empty() || documents == Documents::lines ||
                      (documents == Documents::paragraphs && is_blank(line));
    if (ends && !document.empty()) {
      sink(0, {&document, 1});
      document = {};
    }
  }
}

}  // namespace

void read_documents(Batch& batch, const std::vector<std::string>& keys, const DocumentSink& sink) {
  if (batch.documents != Documents::json && keys.size() > 1) {
    throw InputError("{} is read as text, which can't have several --json-keys", batch.path);
  }
  std::int64_t number = batch.first_line;
  try {
    if (batch.documents == Documents::json) {
      const std::size_t size = batch.text.size();
      batch.text.append(simdjson::SIMDJSON_PADDING, ' ');
      read_json({batch.text.data(), size}, number, keys, sink);
    } else {
      read_text(batch.text, number, batch.documents, sink);
    }
  } catch (const InputError& error) {
    throw InputError("{}, line {}: {}", batch.path, number, error.what());
  }
}

}  // namespace backstay::data
