#pragma once

#include <string>
#include <string_view>

#include "runtime/report/account.h"

// An account's charts, as SVG for a page whose style sheet colours them by cause and by tier. Their
// size doesn't grow with the log.
namespace backstay::report {

// As text in an element or an attribute.
std::string escaped(std::string_view text);

// The share of each moment that went to each cause.
std::string timeline_chart(const Account& account);
// Empty if no loss is known.
std::string loss_chart(const Account& account);
// How many steps the tier lacked, over time.
std::string lag_chart(const Account& account, ckpt::Tier tier);

}  // namespace backstay::report
