#include "runtime/cli/completion_command.h"

#include <fcntl.h>
#include <unistd.h>

#include <CLI/CLI.hpp>
#include <map>
#include <sstream>

#include "base/process.h"
#include "runtime/cli/command_line.h"
#include "runtime/cli/start_job.h"

namespace backstay::cli {
namespace {

// Where we offer nothing, each shell offers files.
const std::map<std::string, const char*> kScripts{{"bash", R"sh(_backstay() {
  mapfile -t COMPREPLY < <(backstay completion --after "${COMP_LINE:0:COMP_POINT}" | cut -f1)
}
complete -o default -o bashdefault -F _backstay backstay
)sh"},
                                                  {"fish", R"sh(function __backstay_offers
  backstay completion --after (commandline -cp | string collect)
end
complete -c backstay -n 'count (__backstay_offers) >/dev/null' -f -a '(__backstay_offers)'
)sh"},
                                                  {"zsh", R"sh(#compdef backstay
_backstay() {
  local -a offers=(${(f)"$(backstay completion --after "${words[1,CURRENT-1]} $PREFIX")"})
  offers=("${(@)offers/$'\t'/:}")
  if (( $#offers )); then _describe backstay offers; else _files; fi
}
if [[ $funcstack[1] == _backstay ]]; then _backstay; else compdef _backstay backstay; fi
)sh"}};

// Each word with its description.
using Offers = std::map<std::string, std::string>;

// CLI11 shows a choice as "TEXT:{a,b}".
Offers values_of(const CLI::Option& option) {
  const std::string type = option.get_type_name();
  const std::size_t open = type.find('{');
  Offers offers;
  if (open != type.npos) {
    for (const std::string& value :
         CLI::detail::split(type.substr(open + 1, type.find('}') - open - 1), ',')) {
      offers[value.substr(0, value.find("->"))];
    }
  }
  return offers;
}

Offers words_of(const CLI::App& command, bool wants_flag) {
  Offers offers;
  for (const CLI::App* each : command.get_subcommands({})) {
    if (!each->get_group().empty()) {
      offers[each->get_name()] = each->get_description();
    }
  }
  for (const CLI::Option* option : command.get_options()) {
    if (option->get_positional()) {
      offers.merge(values_of(*option));
    }
    for (const std::string& name : option->get_lnames()) {
      if (wants_flag && !option->get_group().empty()) {
        offers["--" + name] = option->get_description();
      }
    }
  }
  return offers;
}

// For a command that another program parses: what that program's help lists.
Offers words_in_help(std::vector<std::string> command, bool wants_flag) {
  std::array<int, 2> ends{};
  checked(pipe2(ends.data(), O_CLOEXEC), "open", "a pipe");
  const Fd output(ends[0]);
  command.insert(command.begin(), installed_file("backstay"));
  command.emplace_back("--help");
  const Process asked = Process::spawn(command, {}, {}, Process::Terminal::ours, {Fd(ends[1])});
  std::string text;
  std::array<char, kKiB> part{};
  for (ssize_t size = 0; (size = read(output.get(), part.data(), part.size())) > 0;) {
    text.append(part.data(), size);
  }
  Offers offers;
  bool lists_commands = false;
  for (const std::string& line : CLI::detail::split(text, '\n')) {
    lists_commands = lists_commands || line == "Subcommands:";
    std::string names;
    std::istringstream(line) >> names;
    for (const std::string& name : CLI::detail::split(names, ',')) {
      if (wants_flag ? name.starts_with("--") : lists_commands && line.starts_with("  " + name)) {
        offers[name];
      }
    }
  }
  return offers;
}

Offers offers_after(const CLI::App& app, const std::vector<std::string>& words, bool wants_flag) {
  const CLI::App* command = &app;
  const CLI::Option* awaiting_value = nullptr;
  for (const std::string& word : words) {
    const auto named =
        command->get_subcommands([&](const CLI::App* each) { return each->check_name(word); });
    if (awaiting_value != nullptr) {
      awaiting_value = nullptr;
    } else if (word.starts_with('-')) {
      const CLI::Option* option = command->get_option_no_throw(with_dashes(word));
      awaiting_value = option != nullptr && option->get_items_expected_min() > 0 ? option : nullptr;
    } else if (!named.empty()) {
      command = named.front();
      if (command->get_prefix_command()) {
        const auto own = words.begin() + (&word - words.data());
        const bool has_verb = own + 1 != words.end() && !own[1].starts_with('-');
        return words_in_help({words.begin(), own + (has_verb ? 2 : 1)}, wants_flag);
      }
    } else if (command->get_name() == "run") {
      // What follows a script is the script's.
      return {};
    }
  }
  return awaiting_value != nullptr ? values_of(*awaiting_value) : words_of(*command, wants_flag);
}

void complete(const CLI::App& app, const std::string& line) {
  // The mark makes an empty last word a word.
  std::istringstream text(line + "|");
  std::vector<std::string> words{std::istream_iterator<std::string>(text), {}};
  if (words.size() < 2) {
    return;
  }
  const std::string begun = words.back().substr(0, words.back().size() - 1);
  for (const auto& [word, description] :
       offers_after(app, {words.begin() + 1, words.end() - 1}, begun.starts_with('-'))) {
    if (word.starts_with(begun)) {
      fmt::print("{}\t{}\n", word, description.substr(0, description.find('\n')));
    }
  }
}

}  // namespace

void add_completion_command(CLI::App& app, std::function<ExitStatus()>& chosen) {
  CLI::App& command = *app.add_subcommand("completion", "Print the completion script for a shell");
  const CLI::Option* shell =
      command.add_option("SHELL")->type_name("")->check(CLI::IsMember(kScripts));
  const CLI::Option* line = command.add_option("--after")->group("");
  command.callback([&, shell, line] {
    chosen = [&app, shell, line] {
      if (line->count() > 0) {
        complete(app, line->results().back());
      } else if (shell->count() > 0) {
        fmt::print("{}", kScripts.at(shell->results().back()));
      } else {
        throw InputError("name the shell: bash, fish or zsh");
      }
      return ExitStatus::finished;
    };
  });
}

}  // namespace backstay::cli
