#include "runtime/cli/yaml_tree.h"

#include <yaml-cpp/depthguard.h>
#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/exceptions.h>
#include <yaml-cpp/parser.h>

#include <charconv>
#include <map>
#include <optional>
#include <sstream>

#include "base/error.h"

namespace backstay::cli {
namespace {

using Kind = YamlNode::Kind;
using Style = YAML::EmitterStyle::value;
using YAML::anchor_t;
using YAML::Mark;

constexpr std::size_t kEscapeSize = 6;

// YAML::Load would drop a second document in silence, and YAML::LoadAll never returns from some
// malformed ones.
class Builder : public YAML::EventHandler {
 public:
  explicit Builder(std::deque<YamlNode>& nodes) : nodes_(nodes) {}

  void OnDocumentStart(const Mark& /*mark*/) override {}
  void OnDocumentEnd() override {}
  void OnNull(const Mark& mark, anchor_t anchor) override { add(Kind::null, mark, anchor); }
  void OnAlias(const Mark& /*mark*/, anchor_t anchor) override { attach(anchors_.at(anchor)); }
  void OnScalar(const Mark& mark, const std::string& /*tag*/, anchor_t anchor,
                const std::string& value) override {
    add(Kind::scalar, mark, anchor)->text = value;
  }
  void OnSequenceStart(const Mark& mark, const std::string& /*tag*/, anchor_t anchor,
                       Style /*style*/) override {
    open_.push_back(add(Kind::list, mark, anchor));
  }
  void OnSequenceEnd() override { open_.pop_back(); }
  void OnMapStart(const Mark& mark, const std::string& /*tag*/, anchor_t anchor,
                  Style /*style*/) override {
    open_.push_back(add(Kind::map, mark, anchor));
  }
  void OnMapEnd() override { open_.pop_back(); }

 private:
  YamlNode* add(Kind kind, const Mark& mark, anchor_t anchor) {
    YamlNode* node = &nodes_.emplace_back(YamlNode{kind, mark.line + 1});
    anchors_[anchor] = node;
    attach(node);
    return node;
  }
  void attach(const YamlNode* node) {
    if (!open_.empty()) {
      open_.back()->children.push_back(node);
    }
  }

  std::deque<YamlNode>& nodes_;
  std::vector<YamlNode*> open_;
  std::map<anchor_t, const YamlNode*> anchors_;
};

// The ten bits of an escaped surrogate, from `least` up, that the text starts with.
std::optional<unsigned> surrogate_at(std::string_view text, unsigned least) {
  unsigned code = 0;
  if (text.starts_with("\\u")) {
    std::from_chars(text.data() + 2, text.data() + std::min(kEscapeSize, text.size()), code, 16);
  }
  return code - least < 0x400 ? std::optional(code - least) : std::nullopt;
}

// yaml-cpp lacks two things that JSON and YAML allow: a character that is escaped as a pair of
// surrogates, and lines that end in CR alone.
std::string for_parser(std::string_view text) {
  const bool has_line_feeds = text.find('\n') != text.npos;
  std::string result;
  while (!text.empty()) {
    const auto high = surrogate_at(text, 0xd800);
    const auto low = high ? surrogate_at(text.substr(kEscapeSize), 0xdc00) : std::nullopt;
    if (low) {
      result += fmt::format("\\U{:08x}", 0x10000 + (*high << 10) + *low);
      text.remove_prefix(2 * kEscapeSize);
    } else {
      const std::size_t size = text.starts_with("\\\\") ? 2 : 1;
      result += text.front() == '\r' && !has_line_feeds ? "\n" : text.substr(0, size);
      text.remove_prefix(size);
    }
  }
  return result;
}

}  // namespace

YamlTree::YamlTree(const std::string& text, const std::string& file) try {
  std::istringstream stream(for_parser(text));
  YAML::Parser parser(stream);
  Builder builder(nodes_);
  if (!parser.HandleNextDocument(builder)) {
    nodes_.emplace_back();
  }
  const std::size_t second = nodes_.size();
  if (parser.HandleNextDocument(builder) && (nodes_.at(second).kind != Kind::null || parser)) {
    throw InputError("{}:{}: there is more after the end of the document", file,
                     nodes_[second].line);
  }
} catch (const YAML::DeepRecursion& error) {
  throw InputError("{}:{}: it is nested too deeply", file, error.mark.line + 1);
} catch (const YAML::Exception& error) {
  // What follows a colon is taken from the file, and may be part of a secret.
  throw InputError("{}:{}: this is neither YAML nor JSON: {}", file, error.mark.line + 1,
                   error.msg.substr(0, error.msg.find(':')));
}

}  // namespace backstay::cli
