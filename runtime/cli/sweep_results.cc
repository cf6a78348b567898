#include "runtime/cli/sweep_results.h"

#include <fmt/format.h>

#include <algorithm>
#include <fstream>
#include <nlohmann/json.hpp>

#include "base/units.h"
#include "runtime/report/event_log.h"

namespace backstay::cli {
namespace {

// A spreadsheet runs a cell that begins like a formula, unless an apostrophe comes first.
std::string csv_text(const std::string& text) {
  const std::size_t first = text.find_first_not_of(" \t\r\n");
  const bool like_formula =
      first != text.npos && std::string_view("=+-@").find(text[first]) != text.npos;
  std::string cell = like_formula ? "\"'" : "\"";
  for (const char each : text) {
    cell.append(each == '"' ? 2 : 1, each);
  }
  return cell + '"';
}

std::string loss_of(const Trial& trial) {
  return trial.loss ? fmt::format("{:.4f}", *trial.loss) : "";
}

}  // namespace

StepWatch::StepWatch(const std::filesystem::path& job_dir, std::int64_t steps)
    : path_(job_dir / report::kEventLogName), wanted_(steps) {
  offset_ = exists(path_) ? std::filesystem::file_size(path_) : 0;
}

bool StepWatch::has_all() {
  std::ifstream log(path_);
  log.seekg(offset_);
  for (std::string line; seen_ < wanted_ && std::getline(log, line) && !log.eof();) {
    offset_ += line.size() + 1;
    const auto event = nlohmann::json::parse(line, nullptr, false);
    if (event.is_object() && event.value("event", "") == "step") {
      timed_ += Seconds(seen_++ == 0 ? 0 : event.value("seconds", 0.0));
      const auto loss = event.value("loss", nlohmann::json());
      loss_ = loss.is_number() ? std::optional(loss.get<double>()) : std::nullopt;
    }
  }
  return seen_ == wanted_;
}

void StepWatch::time(Trial& trial) const {
  trial.step = timed_ / (seen_ - 1);
  trial.loss = loss_;
}

void rank_trials(std::vector<Trial>& trials) {
  std::ranges::stable_sort(trials, std::greater(), &Trial::tokens_per_second);
}

std::string table_of(const std::vector<Trial>& trials) {
  std::size_t width = std::string_view("configuration").size();
  for (const Trial& trial : trials) {
    width = std::max(width, trial.name.size());
  }
  const auto row = [&](const auto& place, const std::string& name, const std::string& rest) {
    return fmt::format("{:>5}  {:<{}}  {}\n", place, printable(name), width, printable(rest));
  };
  constexpr const char* kFigures = "{:>12}  {:>9}  {:>5}  {:>8}";
  std::string text =
      row("place", "configuration", fmt::format(kFigures, "tokens/s", "step", "ranks", "loss"));
  int place = 0;
  for (const Trial& trial : trials) {
    text += !trial.failure.empty()
                ? row("-", trial.name, "failed: " + trial.failure)
                : row(++place, trial.name,
                      fmt::format(kFigures, fmt::format("{:.0f}", trial.tokens_per_second()),
                                  format_duration(trial.step), trial.ranks, loss_of(trial)));
  }
  return text;
}

std::string csv_of(const std::vector<Trial>& trials) {
  std::string text = "place,config,status,tokens_per_second,step_seconds,ranks,loss,error\n";
  int place = 0;
  for (const Trial& trial : trials) {
    text += !trial.failure.empty()
                ? fmt::format(",{},failed,,,,,{}\n", csv_text(trial.name), csv_text(trial.failure))
                : fmt::format("{},{},ok,{:.1f},{:.6f},{},{},\n", ++place, csv_text(trial.name),
                              trial.tokens_per_second(), trial.step.count(), trial.ranks,
                              loss_of(trial));
  }
  return text;
}

std::string printable(std::string text) {
  std::ranges::replace_if(
      text, [](unsigned char each) { return std::iscntrl(each) != 0; }, '?');
  return text;
}

}  // namespace backstay::cli
