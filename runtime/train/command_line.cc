#include <fmt/format.h>

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>

#include "runtime/train/flags.h"

namespace backstay::train {
namespace {

CLI::Option* add_flag(CLI::App& app, const Flag& flag, FlagValues& given) {
  const std::string names = flag.aliases.empty() ? flag.name : flag.name + "," + flag.aliases;
  const auto keep = [&given, name = flag.name](const std::string& text) { given[name] = text; };
  if (flag.binding.form == Flag::Form::toggle) {
    return app.add_flag_function(
        names, [keep](std::int64_t count) { keep(count > 0 ? "true" : "false"); }, flag.help);
  }
  if (flag.binding.form == Flag::Form::list) {
    const auto keep_all = [keep](const std::vector<std::string>& words) {
      keep(fmt::format("{}", fmt::join(words, {&kSeparator, 1})));
    };
    return app.add_option_function<std::vector<std::string>>(names, keep_all, flag.help)
        ->take_all();
  }
  return app.add_option_function<std::string>(names, keep, flag.help)
      ->check(flag.binding.objection)
      ->type_name(flag.binding.type);
}

}  // namespace

// Each flag acts as it is parsed, so that of two for one thing the later counts.
void add_training_flags(CLI::App& app, TrainOptions& options) {
  for (const Flag& flag : flags_of(options)) {
    add_flag(app, flag, options.given)->group(flag.group)->trigger_on_parse();
  }
  for (const Shorthand& shorthand : shorthands()) {
    const auto keep = [&options, values = shorthand.values] {
      for (const auto& [name, text] : values) {
        options.given[name] = text;
      }
    };
    app.add_flag_callback(shorthand.name, keep, shorthand.help)
        ->group("Shorthands")
        ->trigger_on_parse();
  }
}

}  // namespace backstay::train
