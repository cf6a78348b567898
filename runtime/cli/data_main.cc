// `backstay data`. It is a program of its own because SentencePiece can't be linked beside gRPC.

#include <unistd.h>

#include <CLI/CLI.hpp>
#include <csignal>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/log.h"
#include "base/units.h"
#include "runtime/agent/machine.h"
#include "runtime/cli/command_line.h"
#include "runtime/cli/progress_bar.h"
#include "runtime/train/data/preparation.h"
#include "runtime/train/data/token_file.h"

namespace backstay::cli {
namespace {

// Never freed, as a signal may come at any time.
auto& partial_files = *new std::vector<std::string>;

// Workers may be waiting on a pipe, so the handler itself tidies up, and then dies of the signal.
void remove_on_signal(const data::Preparation& preparation) {
  for (const data::PairWriter& pair : preparation.outputs()) {
    std::ranges::move(pair.partial_files(), std::back_inserter(partial_files));
  }
  const auto handler = [](int number) {
    for (const std::string& path : partial_files) {
      unlink(path.c_str());
    }
    std::signal(number, SIG_DFL);
    std::raise(number);
  };
  for (const int number : {SIGHUP, SIGINT, SIGTERM}) {
    if (std::signal(number, handler) == SIG_IGN) {
      std::signal(number, SIG_IGN);
    }
  }
  std::signal(SIGXFSZ, SIG_IGN);
}

void prepare(const data::PrepareOptions& options) {
  const Instant began = now();
  data::Preparation preparation(options);
  remove_on_signal(preparation);
  preparation.run(ProgressBar("tokenizing", preparation.input_bytes()).meter());
  for (const data::PairWriter& pair : preparation.outputs()) {
    fmt::print("wrote {} and {} in {}: --data-path {}\n",
               format_count(pair.documents(), "document"), format_count(pair.tokens(), "token"),
               format_duration(now() - began), pair.prefix());
  }
}

void show(const std::string& path, bool as_json) {
  using Format = data::TokenFile::Format;
  const data::TokenFile file(path);
  nlohmann::ordered_json facts = {{"format", file.format() == Format::llmc ? "llm.c" : "text"},
                                  {"sequences", 1},
                                  {"documents", 1},
                                  {"tokens", file.tokens()},
                                  {"dtype", file.type().name}};
  if (const auto& index = file.index()) {
    index->check({0, index->sequences()});
    facts["format"] = "megatron";
    facts["sequences"] = index->sequences();
    facts["documents"] = index->documents();
  }
  if (as_json) {
    fmt::print("{}\n", facts.dump(2));
    return;
  }
  for (const auto& [name, value] : facts.items()) {
    fmt::print("{:<10} {}\n", name, value.is_string() ? value.get<std::string>() : value.dump());
  }
}

void add_prepare_flags(CLI::App& command, data::PrepareOptions& options) {
  static const std::map<std::string, data::Documents> kDocuments = {
      {"json", data::Documents::json},
      {"lines", data::Documents::lines},
      {"paragraphs", data::Documents::paragraphs},
      {"files", data::Documents::files}};
  command.add_option("--input", options.inputs, "Files or pipes of JSON Lines or text")
      ->take_all()
      ->required();
  command
      .add_option("--output-prefix", options.output_prefix, "Write PREFIX_KEY_document.bin, .idx")
      ->required();
  command.add_option("--json-keys", options.keys, "The keys that hold text; default text")
      ->take_all();
  command
      .add_option_function<std::string>(
          "--documents", [&](const std::string& name) { options.documents = kDocuments.at(name); },
          "What one document is; default json or lines, by the file")
      ->check(CLI::IsMember(kDocuments));
  command.add_flag("--append-eod", options.append_eod, "End each document with the end token");
  data::Sources& tokenizer = options.tokenizer;
  command.add_option("--tokenizer-type", tokenizer.tokenizer_type,
                     "GPT2BPETokenizer or SentencePieceTokenizer; default by the files");
  command.add_option("--vocab-file", tokenizer.vocab_file, "GPT-2's vocab.json");
  command.add_option("--merge-file", tokenizer.merge_file, "GPT-2's merges.txt");
  command.add_option("--tokenizer-model", tokenizer.tokenizer_model, "A SentencePiece model");
  command.add_option("--workers", options.workers, "Threads; default one for each core")
      ->check(CLI::Range(1, 1024));
  command.add_flag("--overwrite", options.overwrite, "Replace files, once the new ones are whole");
  // Megatron's scripts give these, and they change nothing.
  command.add_option("--log-interval")->group("");
  command.add_option("--chunk-size")->group("");
  command.add_option("--dataset-impl")->check(CLI::IsMember({"mmap"}))->group("");
}

void run(int argc, char** argv) {
  CLI::App app("Tokenize a corpus, or describe token files", "backstay data");
  app.require_subcommand(1)->option_defaults()->take_last();

  data::PrepareOptions options = {.workers = agent::available_cores()};
  CLI::App& preparing = *app.add_subcommand("prepare", "Write Megatron's .bin and .idx from text");
  add_prepare_flags(preparing, options);

  std::string path;
  bool as_json = false;
  CLI::App& showing =
      *app.add_subcommand("show", "Count what token files hold, and check an index");
  showing.add_option("PREFIX", path, "What --data-path would be given")->required();
  showing.add_flag("--json", as_json, "Print JSON");
  try {
    parse_command_line(app, {argv + 1, argv + argc});
  } catch (const CLI::Success& help) {
    app.exit(help);
    return;
  }
  if (preparing.parsed()) {
    prepare(options);
  } else {
    show(path, as_json);
  }
}

}  // namespace
}  // namespace backstay::cli

int main(int argc, char** argv) {
  using namespace backstay;
  try {
    cli::run(argc, argv);
    return static_cast<int>(ExitStatus::finished);
  } catch (const std::exception& error) {
    log_error(error.what());
    return static_cast<int>(exit_status_of(error));
  }
}
