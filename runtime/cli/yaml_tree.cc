#include "runtime/cli/yaml_tree.h"

#include <yaml-cpp/depthguard.h>
#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/exceptions.h>
#include <yaml-cpp/parser.h>

#include <map>
#include <sstream>

#include "base/error.h"

namespace backstay::cli {
namespace {

using Kind = YamlNode::Kind;
using Style = YAML::EmitterStyle::value;
using YAML::anchor_t;
using YAML::Mark;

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

}  // namespace

YamlTree::YamlTree(const std::string& text, const std::string& file) try {
  std::istringstream stream(text);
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
