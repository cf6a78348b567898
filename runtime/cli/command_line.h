#pragma once

#include <string>
#include <vector>

namespace CLI {
class App;
}

namespace backstay::cli {

// Has the command take --config, and other stacks' flags. `files` must outlive the parsing.
void add_config_flags(CLI::App& command, std::vector<std::string>& files);

// Parses `words` and the files that they name, whose ENV_VARS go into this process's environment.
// Returns the flags that were unneeded. Throws InputError, or CLI::Success if help was asked for.
std::vector<std::string> parse_command_line(CLI::App& app, const std::vector<std::string>& words);

// Lists them in one notice, if there are any.
void note_unneeded(const std::vector<std::string>& flags);

// With dashes for the underscores in a flag's name.
std::string with_dashes(std::string argument);

}  // namespace backstay::cli
