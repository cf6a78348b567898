#include "runtime/train/bindings.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <ranges>

#include "base/error.h"

namespace backstay::train {
namespace {

using Form = Flag::Form;

std::string accept(const std::string& /*text*/) {
  return "";
}

// Whole numbers go through it too, so that 1e9 is one. No range reaches past 2^53.
double parse(const std::string& text, bool whole) {
  char* end = nullptr;
  const double value = std::strtod(text.c_str(), &end);
  if (text.empty() || *end != '\0') {
    throw InputError("'{}' is not a number", text);
  }
  if (whole && value != std::floor(value)) {
    throw InputError("'{}' is not a whole number", text);
  }
  return value;
}

template <class Number>
Flag::Binding ranged(Number& member, double least, double most) {
  static constexpr bool kWhole = std::is_integral_v<Number>;
  const auto objection = [least, most](const std::string& text) -> std::string {
    try {
      const double value = parse(text, kWhole);
      return value >= least && value <= most
                 ? ""
                 : fmt::format("must be from {} to {}, not {}", least, most, value);
    } catch (const InputError& error) {
      return error.what();
    }
  };
  const auto set = [&member, objection](const std::string& text) {
    if (const std::string why = objection(text); !why.empty() && text != "0") {
      throw InputError("{}", why);
    }
    member = static_cast<Number>(parse(text, kWhole));
  };
  return {Form::value, kWhole ? "INT" : "FLOAT", set,
          [&member] { return fmt::format("{}", member); }, objection};
}

}  // namespace

std::vector<std::string> words_of(const std::string& list) {
  std::vector<std::string> words;
  for (const auto word : std::views::split(list, kSeparator)) {
    words.emplace_back(word.begin(), word.end());
  }
  return words;
}

void assign(const std::vector<Flag>& flags, const FlagValues& values) {
  for (const Flag& flag : flags) {
    try {
      if (const auto found = values.find(flag.name); found != values.end()) {
        flag.binding.set(found->second);
      }
    } catch (const InputError& error) {
      throw InputError("{}: {}", flag.name, error.what());
    }
  }
}

Flag::Binding number(std::int64_t& member, double least, double most) {
  return ranged(member, least, most);
}

Flag::Binding number(double& member, double least, double most) {
  return ranged(member, least, most);
}

Flag::Binding toggle(bool& member) {
  Flag::Binding binding = choice(member, {"false", "true"});
  binding.form = Form::toggle;
  return binding;
}

Flag::Binding word(std::string& member) {
  return {Form::value, "TEXT", [&member](const std::string& text) { member = text; },
          [&member] { return member; }, accept};
}

Flag::Binding list(std::vector<std::string>& member) {
  return {Form::list, "TEXT", [&member](const std::string& text) { member = words_of(text); },
          [&member] {
            return fmt::format("{}", fmt::join(member, {&kSeparator, 1}));
          },
          accept};
}

Flag::Binding choice(const std::function<std::size_t()>& get,
                     const std::function<void(std::size_t)>& set,
                     const std::vector<std::string>& names) {
  const auto objection = [names](const std::string& text) {
    return std::ranges::count(names, text) > 0
               ? std::string()
               : fmt::format("there is no '{}'; choose {}", text, fmt::join(names, " or "));
  };
  const auto choose = [names, set, objection](const std::string& text) {
    if (const std::string why = objection(text); !why.empty()) {
      throw InputError("{}", why);
    }
    set(std::ranges::find(names, text) - names.begin());
  };
  return {Form::value, fmt::format("{{{}}}", fmt::join(names, ",")), choose,
          [names, get] { return names[get()]; }, objection};
}

Flag::Binding only(const std::string& name) {
  return choice([] { return 0; }, [](std::size_t) {}, {name});
}

}  // namespace backstay::train
