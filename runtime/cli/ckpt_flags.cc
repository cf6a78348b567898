#include "runtime/cli/ckpt_flags.h"

#include <CLI/CLI.hpp>

#include "runtime/cli/ckpt_commands.h"

namespace backstay::cli {
namespace {

constexpr const char* kDirHelp = "<persistent-ckpt-dir>/<job-name>, or the local one";

void add_step(CLI::App& command, const char* name, std::optional<Step>& step, const char* help) {
  command.add_option_function<std::int64_t>(
      name, [&step](std::int64_t number) { step = Step(number); }, help);
}

}  // namespace

void add_ckpt_commands(CLI::App& app, std::function<ExitStatus()>& chosen) {
  CLI::App& ckpt = *app.add_subcommand("ckpt", "Work with checkpoints")->require_subcommand(1);
  const auto flags = std::make_shared<CkptFlags>();
  const auto add = [&](const char* name, const char* help, auto action) -> CLI::App& {
    CLI::App& command = *ckpt.add_subcommand(name, help);
    command.callback([&chosen, flags, action] { chosen = [=] { return action(*flags); }; });
    command.add_flag("--json", flags->json, "Print JSON");
    return command;
  };
  const auto add_on_dir = [&](const char* name, const char* help, auto action) -> CLI::App& {
    CLI::App& command = add(name, help, action);
    command.add_option("DIR", flags->dir, kDirHelp)->required();
    add_step(command, "--step", flags->step, "The checkpoint of this step");
    return command;
  };

  add_on_dir("ls", "List a job's checkpoints", run_ls);
  add_on_dir("show", "List the newest checkpoint's flags and tensors", run_show);
  add_on_dir("digest", "Hash the newest checkpoint's tensors", run_digest);
  add_on_dir("pin", "Keep the newest checkpoint from being pruned", run_pin)
      .add_flag("--remove", flags->unpin, "Let the newest pinned one be pruned again");

  CLI::App& verify = add_on_dir("verify", "Check every byte against its checksum", run_verify);
  auto* repair = verify.add_flag("--repair", flags->repair, "Mend damage from other copies");
  verify.add_option("--from", flags->repair_from, "The job's folder in another tier; repeatable")
      ->allow_extra_args(false)
      ->take_all()
      ->needs(repair);

  CLI::App& diff = add_on_dir("diff", "Compare two checkpoints; status 1 if they differ", run_diff);
  diff.add_option("OTHER", flags->other_dir, "The same for the second")->required();
  add_step(diff, "--other-step", flags->other_step, "The second's step, if it isn't --step");

  CLI::App& out =
      add_on_dir("export", "Write the newest checkpoint for other programs", run_export);
  out.add_option("OUT", flags->file, "The file, or a folder")->required();
  const CLI::IsMember formats({"safetensors", "hf"});
  out.add_option("--format", flags->format,
                 "One file, by default, or a Hugging Face model's folder")
      ->check(formats);
  out.add_option("--max-shard-size", flags->shard_bytes, "Of each file of such a model; 5GB")
      ->transform(CLI::AsSizeValue(true).description(""))
      ->type_name("SIZE");
  out.add_flag("--weights-only", flags->weights_only, "Leave out optimizer.* and per-rank values");

  CLI::App& in = add("import", "Make a new job's first checkpoint from safetensors", run_import);
  in.add_option("SOURCE", flags->file,
                "A Hugging Face model's folder, a file, or a folder of files")
      ->required();
  in.add_option("DIR", flags->dir, "<persistent-ckpt-dir>/<job-name> of the new job")->required();
  in.add_option("--format", flags->format, "By default, hf for a folder that has a config.json")
      ->check(formats);
  in.add_flag("--weights-only", flags->weights_only,
              "For `backstay train` to start from: step 0, in fp32, with a new optimizer");
}

}  // namespace backstay::cli
