#include "runtime/cli/config_file.h"

#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <fstream>
#include <functional>

#include "base/bytes.h"
#include "base/error.h"
#include "base/units.h"
#include "runtime/cli/suggestion.h"
#include "runtime/cli/yaml_tree.h"

namespace backstay::cli {
namespace {

using Kind = YamlNode::Kind;

constexpr std::size_t kLargestFile = 4 * kMiB;
// With aliases and variables filled in.
constexpr std::size_t kLargestExpansion = 4 * kLargestFile;
constexpr std::size_t kCostOfNode = 64;
constexpr int kDeepest = 32;
// Linux starts no program that has a longer one.
constexpr std::size_t kLongestVariable = 128 * kKiB - 2;

struct Brackets {
  std::string_view open;
  std::string_view close;
};
constexpr Brackets kWritten{"${", "}"};
// Private-use characters, which YAML allows where it doesn't allow braces, as in [${A}, ${B}].
constexpr Brackets kMasked{"\uE000", "\uE001"};

// Replaces each pair of brackets that is on one line, and what is between them.
std::string replace_each(std::string_view text, Brackets brackets,
                         const std::function<std::string(std::string_view)>& replace) {
  std::string result;
  std::size_t done = 0;
  for (std::size_t open = 0; (open = text.find(brackets.open, open)) != text.npos;) {
    const std::size_t inside = open + brackets.open.size();
    const std::string_view rest = text.substr(inside, kKiB);
    const std::size_t size = rest.substr(0, rest.find('\n')).find(brackets.close);
    if (size != text.npos) {
      result.append(text, done, open - done).append(replace(rest.substr(0, size)));
      done = inside + size + brackets.close.size();
    }
    open = std::max(done, inside);
  }
  return result.append(text, done);
}

std::string rebracket(std::string_view text, Brackets from, Brackets to) {
  return replace_each(text, from, [&](std::string_view inside) {
    return fmt::format("{}{}{}", to.open, inside, to.close);
  });
}

bool is_variable_name(std::string_view name) {
  return !name.empty() && std::ranges::all_of(name, [](unsigned char each) {
    return std::isalnum(each) != 0 || each == '_';
  });
}

std::vector<std::string> variable_names() {
  std::vector<std::string> names;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    names.emplace_back(*entry, std::strcspn(*entry, "="));
  }
  return names;
}

// It may be a pipe, whose size isn't known ahead.
std::string read_text(const std::string& path) {
  std::string text(kLargestFile + 1, '\0');
  std::ifstream file(path, std::ios::binary);
  file.read(text.data(), std::ssize(text));
  if (!file.is_open() || file.bad()) {
    throw InputError("cannot read {}: {}", path, std::strerror(errno));
  }
  if (file) {
    throw InputError("{} is larger than the {} that a configuration may be", path,
                     format_bytes(kLargestFile));
  }
  text.resize(file.gcount());
  return text;
}

class Reader {
 public:
  explicit Reader(std::string path) : path_(std::move(path)) {}

  ConfigFile read() && {
    const YamlTree tree(rebracket(read_text(path_), kWritten, kMasked), path_);
    if (tree.root().kind == Kind::null) {
      throw InputError("{} is empty", path_);
    }
    for_each_pair(tree.root(), [&](const YamlNode& key, const YamlNode& value) {
      if (key.text == kFlagsSection) {
        for_each_pair(value, std::bind_front(&Reader::add_flag, this));
      } else if (key.text == kEnvironmentSection) {
        for_each_pair(value, std::bind_front(&Reader::add_variable, this));
      } else if (!key.text.starts_with('.') && !key.text.starts_with("x-")) {
        add_flag(key, value);
      }
    });
    return std::move(config_);
  }

 private:
  using Visit = std::function<void(const YamlNode& key, const YamlNode& value)>;

  std::string origin_of(const YamlNode& node) const {
    return fmt::format("{}:{}", path_, node.line);
  }

  void spend(std::size_t bytes, const YamlNode& node, int depth = 0) {
    spent_ += kCostOfNode + bytes;
    if (spent_ > kLargestExpansion || depth > kDeepest) {
      throw InputError("{}: with aliases and variables filled in, it is over {} or {} levels deep",
                       origin_of(node), format_bytes(kLargestExpansion), kDeepest);
    }
  }

  // What `<<` merges comes first, and the first of its maps last, since a later pair wins.
  void for_each_pair(const YamlNode& map, const Visit& visit, int depth = 0) {
    spend(map.children.size(), map, depth);
    if (map.kind != Kind::map && map.kind != Kind::null) {
      throw InputError("{}: expected pairs of the form `name: value`", origin_of(map));
    }
    for (const bool merging : {true, false}) {
      for (std::size_t index = 0; index < map.children.size(); index += 2) {
        const YamlNode& key = *map.children[index];
        const YamlNode& value = *map.children[index + 1];
        if ((key.text == "<<") != merging) {
          continue;
        }
        spend(key.text.size(), key);
        if (!merging) {
          visit(key, value);
          continue;
        }
        const auto sources = value.kind == Kind::list ? value.children : std::vector{&value};
        std::for_each(sources.rbegin(), sources.rend(),
                      [&](const YamlNode* source) { for_each_pair(*source, visit, depth + 1); });
      }
    }
  }

  std::string value_of_variable(std::string_view inside, const YamlNode& node) {
    const std::size_t fallback = inside.find(":-");
    const std::string name(inside.substr(0, fallback));
    if (!is_variable_name(name)) {
      throw InputError("{}: write a variable as ${{NAME}} or ${{NAME:-default}}", origin_of(node));
    }
    const char* value = std::getenv(name.c_str());
    if (fallback != inside.npos && (value == nullptr || *value == '\0')) {
      return std::string(inside.substr(fallback + 2));
    }
    if (value == nullptr) {
      throw InputError("{}: ${{{}}} is not set. {}", origin_of(node), name,
                       suggest(name, variable_names(),
                               fmt::format("Export it, or write ${{{}:-default}}", name)));
    }
    spend(std::strlen(value), node);
    return value;
  }

  // Variables are filled in after the parsing, so that their values are never taken for YAML.
  std::string fill(const YamlNode& node) {
    spend(node.text.size(), node);
    if (node.text.find('\0') != std::string::npos) {
      throw InputError("{}: a value can't hold a NUL character", origin_of(node));
    }
    return replace_each(rebracket(node.text, kMasked, kWritten), kWritten,
                        [&](std::string_view inside) { return value_of_variable(inside, node); });
  }

  // Lists in a list are run together, so a blend may be one of [weight, prefix] pairs.
  void gather(const YamlNode& node, std::vector<std::string>& values, int depth = 0) {
    spend(0, node, depth);
    if (node.kind == Kind::scalar) {
      values.push_back(fill(node));
    } else if (node.kind == Kind::list) {
      for (const YamlNode* child : node.children) {
        gather(*child, values, depth + 1);
      }
    } else if (depth > 0) {
      throw InputError("{}: a list may hold only plain values", origin_of(node));
    }
  }

  void add_flag(const YamlNode& key, const YamlNode& value) {
    if (value.kind == Kind::map) {
      throw InputError(
          "{}: {} is not a section. {}", origin_of(key), fill(key),
          suggest(key.text, std::vector<std::string>{kFlagsSection, kEnvironmentSection},
                  "The sections are MODEL_ARGS and ENV_VARS"));
    }
    ConfigFile::Entry entry{fill(key), origin_of(key), {}, value.kind == Kind::list};
    gather(value, entry.values);
    config_.entries.push_back(std::move(entry));
  }

  void add_variable(const YamlNode& key, const YamlNode& value) {
    // The key isn't quoted, since `NAME=secret:` is one.
    if (!is_variable_name(key.text)) {
      throw InputError("{}: write an environment variable as `NAME: value`", origin_of(key));
    }
    const std::string text = fill(value);
    if (!value.children.empty() || key.text.size() + text.size() > kLongestVariable) {
      throw InputError("{}: {} must have one plain value, of under 128 KiB", origin_of(key),
                       key.text);
    }
    config_.environment[key.text] = text;
  }

  std::string path_;
  ConfigFile config_;
  std::size_t spent_ = 0;
};

}  // namespace

ConfigFile read_config_file(const std::string& path) {
  return Reader(path).read();
}

}  // namespace backstay::cli
