#pragma once

#include <deque>
#include <string>
#include <vector>

namespace backstay::cli {

struct YamlNode {
  enum class Kind { null, scalar, list, map };

  Kind kind = Kind::null;
  int line = 0;
  std::string text;
  // A map's keys and values take turns. An alias is the very node that it names, so a walk can
  // come to a node many times, or without end.
  std::vector<const YamlNode*> children;
};

// One YAML or JSON document, with the line of each node.
class YamlTree {
 public:
  // Throws InputError, which names the line of `file` and quotes nothing of it.
  YamlTree(const std::string& text, const std::string& file);
  YamlTree(const YamlTree&) = delete;

  const YamlNode& root() const { return nodes_.front(); }

 private:
  std::deque<YamlNode> nodes_;
};

}  // namespace backstay::cli
