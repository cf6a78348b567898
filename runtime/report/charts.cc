#include "runtime/report/charts.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>
#include <utility>

#include "base/units.h"
#include "runtime/report/terminal.h"

namespace backstay::report {
namespace {

constexpr int kLeft = 56;
constexpr int kTop = 14;
constexpr int kWidth = 1000;
constexpr int kRight = 24;
constexpr int kBottom = 24;

// The least of 1, 2 and 5 times a power of ten that is no less.
double round_number(double number) {
  const double power = std::pow(10, std::floor(std::log10(number)));
  const double digit = number / power;
  return power * (digit <= 1 ? 1 : digit <= 2 ? 2 : digit <= 5 ? 5 : 10);
}

struct Axis {
  double low;
  double high;
  // Between its labels.
  double stride;
  std::function<std::string(double)> label;

  double share(double value) const {
    const double share = (value - low) / (high - low);
    return share > 0 ? std::min(share, 1.0) : 0;
  }
  std::vector<double> ticks() const {
    constexpr int kMost = 20;
    std::vector<double> ticks;
    const double first = std::ceil(low / stride);
    for (int at = 0; at < kMost && (first + at) * stride <= high + stride / 1e6; ++at) {
      ticks.push_back((first + at) * stride);
    }
    return ticks;
  }
};

// Since the job began.
Axis time_axis(const Account& account) {
  const double wall = std::max(account.wall().count(), 0.001);
  const auto [unit, name] = wall > 4 * 86400  ? std::pair(86400.0, "d")
                            : wall > 4 * 3600 ? std::pair(3600.0, "h")
                            : wall > 4 * 60   ? std::pair(60.0, "min")
                                              : std::pair(1.0, "s");
  return {0, wall, unit * round_number(wall / unit / 10), [unit = unit, name = name](double time) {
            return fmt::format("{:g} {}", time / unit, name);
          }};
}

Axis count_axis(double most, int labels) {
  most = std::max(most, 1.0);
  return {0, most, std::max(1.0, round_number(most / labels)), with_commas};
}

class Chart {
 public:
  Chart(Axis across, Axis up, int height)
      : across_(std::move(across)), up_(std::move(up)), height_(height) {
    for (const double tick : up_.ticks()) {
      add(R"(<path class="grid" d="M0 {0:.1f}H{1}"/>)"
          R"(<text x="-8" y="{0:.1f}" class="up">{2}</text>)",
          y(tick), kWidth, up_.label(tick));
    }
    for (const double tick : across_.ticks()) {
      add(R"(<text x="{}" y="{}" class="across">{}</text>)", column(tick), height_ + 17,
          across_.label(tick));
    }
  }

  int column(double value) const {
    return std::min(kWidth - 1, static_cast<int>(across_.share(value) * kWidth));
  }
  double y(double value) const { return height_ * (1 - up_.share(value)); }

  template <class... Args>
  void add(fmt::format_string<Args...> format, Args&&... args) {
    body_ += fmt::format(format, std::forward<Args>(args)...);
  }

  // Those that fall in one column share a mark.
  void mark(const std::vector<Incident>& incidents,
            const std::function<double(const Incident&)>& place, bool with_line) {
    std::map<int, std::vector<const Incident*>> columns;
    for (const Incident& incident : incidents) {
      columns[column(place(incident))].push_back(&incident);
    }
    for (const auto& [x, here] : columns) {
      const Incident& first = *here.front();
      add(R"(<g class="incident"><title>{} at step {}, which cost {}{}</title>)"
          R"(<path d="M{} -2l-5 -9h10z"/>)",
          escaped(first.kind), first.step, format_duration(first.cost.total()),
          here.size() > 1 ? fmt::format(", and {} more", here.size() - 1) : "", x + 0.5);
      add(R"(<path class="rule" d="M{} 0v{}"/></g>)", x + 0.5, with_line ? height_ : 0);
    }
  }

  std::string svg(std::string_view id, std::string_view label) const {
    return fmt::format(R"(<svg id="{}" role="img" aria-label="{}" viewBox="{} {} {} {}">{}</svg>)",
                       id, label, -kLeft, -kTop, kLeft + kWidth + kRight, kTop + height_ + kBottom,
                       body_);
  }

 private:
  Axis across_;
  Axis up_;
  int height_;
  std::string body_;
};

std::vector<TimeByCause> split_into_columns(const Account& account) {
  std::vector<TimeByCause> columns(kWidth);
  const double width = account.wall().count() / kWidth;
  double begin = 0;
  int column = 0;
  for (const Span& span : account.spans) {
    const double end = span.end - account.begin;
    for (; column < kWidth - 1 && end > (column + 1) * width; ++column) {
      columns[column].of(span.cause) += Seconds((column + 1) * width - begin);
      begin = (column + 1) * width;
    }
    columns[column].of(span.cause) += Seconds(end - std::exchange(begin, end));
  }
  return columns;
}

// A few wild losses would flatten all the others.
Axis loss_axis(const Account& account) {
  constexpr double kLargest = 1e100;
  std::vector<double> losses;
  for (const auto* points : {&account.losses, &account.validation_losses}) {
    for (const LossPoint& point : *points) {
      losses.push_back(std::clamp(point.loss, -kLargest, kLargest));
    }
  }
  const auto [least, most] = std::ranges::minmax(losses);
  const auto high = losses.begin() + (std::ssize(losses) - 1) * 99 / 100;
  std::ranges::nth_element(losses, high);
  const double top = std::min(most, *high + 10 * (*high - least));
  const double stride = round_number(std::max({top - least, std::abs(top) / 1e3, 1e-12}) / 5);
  return {std::floor(least / stride) * stride, (std::floor(top / stride) + 1) * stride, stride,
          [](double loss) { return fmt::format("{:.5g}", loss); }};
}

// The mean of each column's.
std::map<int, double> thin_out(const Chart& chart, const std::vector<LossPoint>& points) {
  std::map<int, double> means;
  int count = 0;
  for (const LossPoint& point : points) {
    const auto [mean, is_new] = means.try_emplace(chart.column(point.step.value), 0);
    count = is_new ? 1 : count + 1;
    mean->second += point.loss / count - mean->second / count;
  }
  return means;
}

}  // namespace

std::string escaped(std::string_view text) {
  std::string safe;
  for (const char letter : printable(std::string(text))) {
    const bool is_markup = std::string_view("<>&\"'").find(letter) != std::string_view::npos;
    safe += is_markup ? fmt::format("&#{};", static_cast<int>(letter)) : std::string(1, letter);
  }
  return safe;
}

std::string timeline_chart(const Account& account) {
  const Axis shares{0, 1, 0.5, [](double share) { return fmt::format("{:g}%", 100 * share); }};
  Chart chart(time_axis(account), shares, 90);
  const std::vector<TimeByCause> columns = split_into_columns(account);
  // Each cause is drawn with all that lie below it, and they then cover their part.
  for (auto cause = std::ssize(kCauses) - 1; cause >= 0; --cause) {
    if (account.seconds[cause] == Seconds()) {
      continue;
    }
    std::string outline;
    for (const TimeByCause& column : columns) {
      TimeByCause below = column;
      std::fill(below.begin() + cause + 1, below.end(), Seconds());
      outline += fmt::format("V{:.1f}h1", chart.y(below.total() / column.total()));
    }
    chart.add(R"(<path class="area {0}" d="M0 {1}{2}V{1}z"><title>{3}</title></path>)",
              kCauses[cause].key, chart.y(0), outline, kCauses[cause].label);
  }
  chart.mark(
      account.incidents, [&](const Incident& each) { return each.time - account.begin; }, false);
  return chart.svg("timeline", "Where the time went, from start to end");
}

std::string loss_chart(const Account& account) {
  if (account.losses.empty() && account.validation_losses.empty()) {
    return "";
  }
  Chart chart(count_axis(account.status.step.value, 10), loss_axis(account), 170);
  chart.mark(
      account.incidents, [](const Incident& each) { return each.step.value; }, true);
  std::string line;
  for (const auto& [x, loss] : thin_out(chart, account.losses)) {
    line += fmt::format("{},{:.1f} ", x, chart.y(loss));
  }
  chart.add(R"(<polyline class="loss" points="{}"/>)", line);
  for (const auto& [x, loss] : thin_out(chart, account.validation_losses)) {
    chart.add(R"(<circle class="validation" cx="{}" cy="{:.1f}" r="3.5">)"
              "<title>validation loss {:.4f}</title></circle>",
              x, chart.y(loss), loss);
  }
  return chart.svg("loss", "The loss at each step, with incidents marked");
}

std::string lag_chart(const Account& account, ckpt::Tier tier) {
  const auto lag_of = [&](const Lag& lag) { return lag.steps.at(static_cast<int>(tier)); };
  const double most = account.lags.empty() ? 0 : lag_of(std::ranges::max(account.lags, {}, lag_of));
  Chart chart(time_axis(account), count_axis(round_number(std::max(most, 1.0)), 1), 36);
  std::vector<float> worst(kWidth, 0);
  auto lag = account.lags.begin();
  double begin = 0;
  // A step's lag is drawn over the time that the step took, and none where no rank ran.
  for (const Span& span : account.spans) {
    lag = std::find_if(lag, account.lags.end(),
                       [&](const Lag& each) { return each.time >= span.end; });
    const int first = chart.column(std::exchange(begin, span.end - account.begin));
    const bool ran = span.cause != Cause::not_running && span.cause != Cause::start_up;
    for (int x = first; ran && lag != account.lags.end() && x <= chart.column(begin); ++x) {
      worst[x] = std::max(worst[x], lag_of(*lag));
    }
  }
  std::string outline;
  for (const float steps : worst) {
    outline += fmt::format("V{:.1f}h1", chart.y(steps));
  }
  chart.add(R"(<path class="lag" d="M0 {0}{1}V{0}z"><title>at most {2}</title></path>)", chart.y(0),
            outline, format_count(std::llround(most), "step"));
  return chart.svg(fmt::format("lag-{}", name_of(tier)),
                   fmt::format("Steps that the {} tier lacked", name_of(tier)));
}

}  // namespace backstay::report
