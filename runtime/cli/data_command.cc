#include "runtime/cli/data_command.h"

#include <unistd.h>

#include <CLI/CLI.hpp>

#include "runtime/cli/start_job.h"

namespace backstay::cli {
namespace {

ExitStatus run_data(std::vector<std::string> words) {
  std::string program = installed_file("backstay-data");
  std::vector<char*> arguments = {program.data()};
  for (std::string& word : words) {
    arguments.push_back(word.data());
  }
  arguments.push_back(nullptr);
  execv(program.c_str(), arguments.data());
  throw_errno("run", program);
}

}  // namespace

void add_data_command(CLI::App& app, std::function<ExitStatus()>& chosen) {
  CLI::App* data = app.add_subcommand("data", "Tokenize a corpus, or describe token files");
  data->prefix_command()->set_help_flag();
  data->callback([&chosen, data] { chosen = [data] { return run_data(data->remaining()); }; });
}

}  // namespace backstay::cli
