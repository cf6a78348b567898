#include "runtime/cli/command_line.h"

#include <fmt/format.h>

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <algorithm>
#include <filesystem>
#include <optional>

#include "base/error.h"
#include "base/log.h"
#include "runtime/cli/config_file.h"
#include "runtime/cli/foreign_flags.h"
#include "runtime/cli/suggestion.h"

namespace backstay::cli {
namespace {

using Words = std::vector<std::string>;
using Takes = ForeignFlag::Takes;

// One of these overrides what an earlier file says of any other.
const std::vector<Words>& rivals() {
  static const std::vector<Words> groups{
      {"--bf16", "--fp16", "--fp32"},
      {"--data-path", "--mock-data"},
      {"--train-iters", "--train-samples", "--train-tokens"},
      {"--lr-decay-iters", "--lr-decay-samples", "--lr-decay-tokens"},
      {"--lr-warmup-iters", "--lr-warmup-samples", "--lr-warmup-tokens", "--lr-warmup-fraction"},
      {"--persistent-ckpt-dir", "--save"},
      {"--persistent-ckpt-interval", "--save-interval"}};
  return groups;
}

// One flag as it was given, in a file or on the command line.
struct Given {
  // The first of its names.
  std::string name;
  // The one that was used, which may negate the first.
  std::string spelling;
  Words values;
  // Null if it is another stack's.
  const CLI::Option* option = nullptr;
  // The file and line, if any.
  std::string origin;
  // A file's `false`.
  bool absent = false;

  bool overrides(const Given& earlier) const {
    const auto has_both = [&](const Words& group) {
      return std::ranges::count(group, name) > 0 && std::ranges::count(group, earlier.name) > 0;
    };
    const bool moves_end = name.starts_with("--train-") && earlier.name == "--max-steps";
    return name == earlier.name ||
           (!absent && (moves_end || std::ranges::any_of(rivals(), has_both)));
  }
};

bool takes_config(const CLI::App& command) {
  return command.get_option_no_throw("--config") != nullptr;
}

Takes takes_of(const Given& flag) {
  if (flag.option == nullptr) {
    return find_foreign_flag(flag.name)->takes;
  }
  if (flag.option->get_items_expected_max() == 0) {
    return Takes::nothing;
  }
  return flag.option->get_allow_extra_args() ? Takes::many : Takes::one;
}

std::optional<Given> look_up(const CLI::App& command, const std::string& name) {
  if (const CLI::Option* option = command.get_option_no_throw(name)) {
    return Given{"--" + option->get_lnames().front(), name, {}, option};
  }
  const bool is_foreign = takes_config(command) && find_foreign_flag(name) != nullptr;
  return is_foreign ? std::optional(Given{name}) : std::nullopt;
}

// Spelt as a flat file's key where `flat`.
std::string suggest_flag(const CLI::App& command, const std::string& typed, bool flat) {
  Words names;
  for (const CLI::Option* option : command.get_options()) {
    for (const std::string& name : option->get_lnames()) {
      names.push_back("--" + name);
    }
  }
  if (takes_config(command)) {
    std::ranges::transform(foreign_flags(), std::back_inserter(names), &ForeignFlag::name);
  }
  for (std::size_t index = 0; flat && index < names.size(); ++index) {
    std::ranges::replace(names[index].erase(0, 2), '-', '_');
  }
  return suggest(typed, names, "See --help");
}

// The script that defined the form leaves it to the shell to split a value into words.
Words split_unless_path(const std::string& text) {
  std::error_code ignored;
  if (std::filesystem::exists(text, ignored) || std::filesystem::exists(text + ".idx", ignored)) {
    return {text};
  }
  std::istringstream stream(text);
  return {std::istream_iterator<std::string>(stream), {}};
}

Words values_of(const ConfigFile::Entry& entry, const Given& flag, bool is_true) {
  const Takes takes = takes_of(flag);
  if (flag.option == nullptr && find_foreign_flag(flag.name)->refused) {
    return {};
  }
  if (takes == Takes::nothing) {
    return is_true ? Words() : throw InputError("{} takes true or false", entry.key);
  }
  Words values = entry.values;
  if (takes == Takes::many && !entry.is_list && !values.empty()) {
    values = split_unless_path(values.front());
  }
  if (values.empty() || is_true) {
    throw InputError("{} needs a value", entry.key);
  }
  const bool repeats = flag.option != nullptr && flag.option->get_expected_max() > 1;
  return takes == Takes::many || repeats ? values : Words{CLI::detail::join(values, ",")};
}

std::optional<Given> read_entry(const CLI::App& command, const ConfigFile::Entry& entry) try {
  const bool flat = !entry.key.starts_with("--");
  const bool is_one = !entry.is_list && !entry.values.empty();
  const std::string word = is_one ? CLI::detail::to_lower(entry.values.front()) : "";
  // Dumps of argparse's results have null for what wasn't given.
  const bool absent = word == "false" || (flat && entry.values.empty());
  std::optional<Given> flag = look_up(command, with_dashes((flat ? "--" : "") + entry.key));
  if (!flag) {
    const std::string problem = fmt::format("there is no {} {}. {}", flat ? "key" : "flag",
                                            entry.key.substr(0, entry.key.find('=')),
                                            suggest_flag(command, entry.key, flat));
    log_warning(absent ? entry.origin + ": " + problem : throw InputError("{}", problem));
    return std::nullopt;
  }
  if (flag->name == "--config" && !absent) {
    throw InputError("a file can't name another: give --config twice");
  }
  flag->origin = entry.origin;
  flag->absent = absent;
  flag->values = absent ? Words() : values_of(entry, *flag, word == "true");
  return flag;
} catch (const InputError& error) {
  throw InputError("{}: {}", entry.origin, error.what());
}

class CommandLine {
 public:
  CommandLine(CLI::App& app, const Words& words) : app_(app), command_(&app) {
    for (auto next = words.begin(); next != words.end();) {
      if (*next == "--" || command_->get_prefix_command()) {
        operands_.insert(operands_.end(), std::exchange(next, words.end()), words.end());
      } else if (next->starts_with("--")) {
        typed_.push_back(take_flag(next, words.end()));
      } else {
        take_operand(*next++);
      }
    }
  }

  Words parse() && {
    for (const Given& flag : typed_) {
      if (flag.name == "--config" && !flag.values.empty()) {
        add_file(flag.values.front());
      }
    }
    add_layer(typed_);
    std::erase_if(flags_, std::mem_fn(&Given::absent));
    Words unneeded;
    for (const Given& flag : flags_) {
      if (flag.option == nullptr) {
        pass_over(flag, unneeded);
      }
    }
    hand_to_parser();
    for (const auto& [name, value] : environment_) {
      setenv(name.c_str(), value.c_str(), 1);
    }
    return unneeded;
  }

 private:
  void take_operand(const std::string& word) {
    Words names;
    for (const CLI::App* each : command_->get_subcommands({})) {
      if (each->check_name(word)) {
        command_ = each;
        commands_.push_back(word);
        return;
      }
      names.push_back(each->get_name());
    }
    if (!names.empty() && !word.starts_with('-')) {
      throw InputError("there is no command {}. {}", word, suggest(word, names, "See --help"));
    }
    operands_.push_back(word);
  }

  Given take_flag(Words::const_iterator& next, Words::const_iterator end) const {
    const std::string& word = *next++;
    const std::size_t equals = word.find('=');
    const std::string typed = word.substr(0, equals);
    std::optional<Given> flag = look_up(*command_, with_dashes(typed));
    if (!flag) {
      throw InputError("there is no flag {}. {}", typed, suggest_flag(*command_, typed, false));
    }
    const Takes takes = takes_of(*flag);
    if (equals != word.npos) {
      flag->values.push_back(word.substr(equals + 1));
    } else if (takes != Takes::nothing) {
      if (next == end || (next->starts_with("--") && look_up(*command_, with_dashes(*next)))) {
        throw InputError("{} needs a value", typed);
      }
      flag->values.push_back(*next++);
    }
    while (takes == Takes::many && next != end && !next->starts_with("--")) {
      flag->values.push_back(*next++);
    }
    return *flag;
  }

  void add_file(const std::string& path) {
    ConfigFile file = read_config_file(path);
    std::vector<Given> layer;
    for (const ConfigFile::Entry& entry : file.entries) {
      if (const std::optional<Given> flag = read_entry(*command_, entry)) {
        std::erase_if(layer, [&](const Given& earlier) { return earlier.name == flag->name; });
        layer.push_back(*flag);
      }
    }
    add_layer(layer);
    file.environment.merge(environment_);
    environment_ = std::move(file.environment);
  }

  void add_layer(const std::vector<Given>& layer) {
    for (const Given& flag : layer) {
      std::erase_if(flags_, [&](const Given& earlier) { return flag.overrides(earlier); });
    }
    flags_.insert(flags_.end(), layer.begin(), layer.end());
  }

  static void pass_over(const Given& flag, Words& unneeded) try {
    find_foreign_flag(flag.name)->check(flag.values);
    if (std::ranges::count(unneeded, flag.name) == 0) {
      unneeded.push_back(flag.name);
    }
  } catch (const InputError& error) {
    throw InputError("{}{}{}", flag.origin, flag.origin.empty() ? "" : ": ", error.what());
  }

  // Operands come before flags, or one that takes many values would take them too.
  void hand_to_parser() {
    Words words = commands_;
    const auto dashes = std::ranges::find(operands_, "--");
    words.insert(words.end(), operands_.begin(), dashes);
    for (const Given& flag : flags_) {
      if (flag.option != nullptr && takes_of(flag) == Takes::nothing) {
        words.push_back(flag.spelling + (flag.values.empty() ? "" : "=" + flag.values.front()));
        continue;
      }
      for (std::size_t index = 0; flag.option != nullptr && index < flag.values.size(); ++index) {
        if (index == 0 || takes_of(flag) == Takes::one) {
          words.push_back(flag.name);
        }
        words.push_back(flag.values[index]);
      }
    }
    words.insert(words.end(), dashes, operands_.end());
    try {
      // CLI11 wants the last first.
      app_.parse(Words(words.rbegin(), words.rend()));
    } catch (const CLI::Success&) {
      throw;
    } catch (const CLI::ParseError& error) {
      throw InputError("{}{}. See --help", origin_in(error.what()), error.what());
    }
  }

  // Where the first flag that the message names was given, if that was in a file.
  std::string origin_in(const std::string& message) const {
    const std::size_t start = std::min(message.find("--"), message.size());
    const std::string name = message.substr(start, message.find_first_of(" :", start) - start);
    const auto flag = std::ranges::find(flags_, name, &Given::name);
    return flag == flags_.end() || flag->origin.empty() ? "" : flag->origin + ": ";
  }

  CLI::App& app_;
  const CLI::App* command_;
  Words commands_;
  Words operands_;
  std::vector<Given> typed_;
  // Those of the files too, less what is overridden.
  std::vector<Given> flags_;
  std::map<std::string, std::string> environment_;
};

}  // namespace

void add_config_flags(CLI::App& command, std::vector<std::string>& files) {
  command
      .add_option("--config,--config-file", files,
                  "Flags from a YAML or JSON file. Later files, and flags given here, override it")
      ->allow_extra_args(false)
      ->take_all()
      ->type_name("FILE");
  command.add_flag_callback(
      "--help-foreign",
      [] {
        fmt::print("{}", describe_foreign_flags());
        throw CLI::Success();
      },
      "List other stacks' flags that are accepted as unneeded, and those that are refused");
}

std::vector<std::string> parse_command_line(CLI::App& app, const std::vector<std::string>& words) {
  return CommandLine(app, words).parse();
}

void note_unneeded(const std::vector<std::string>& flags) {
  if (!flags.empty()) {
    log_note(fmt::format("these flags have no effect here: {}", fmt::join(flags, ", ")));
  }
}

std::string with_dashes(std::string argument) {
  if (argument.starts_with("--")) {
    std::replace(argument.begin(), std::ranges::find(argument, '='), '_', '-');
  }
  return argument;
}

}  // namespace backstay::cli
