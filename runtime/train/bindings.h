#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "runtime/train/flags.h"

// Between each kind of member and a flag's text. The member must outlive the binding.
namespace backstay::train {

Flag::Binding number(std::int64_t& member, double least, double most);
Flag::Binding number(double& member, double least, double most);
Flag::Binding toggle(bool& member);
Flag::Binding word(std::string& member);
Flag::Binding list(std::vector<std::string>& member);

// `names` are in order of index.
Flag::Binding choice(const std::function<std::size_t()>& get,
                     const std::function<void(std::size_t)>& set,
                     const std::vector<std::string>& names);

template <class Enum>
Flag::Binding choice(Enum& member, const std::vector<std::string>& names) {
  return choice([&member] { return static_cast<std::size_t>(member); },
                [&member](std::size_t index) { member = static_cast<Enum>(index); }, names);
}

// For a flag of which one value is all that there is.
Flag::Binding only(const std::string& name);

}  // namespace backstay::train
