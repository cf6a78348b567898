#pragma once

#include <string>
#include <vector>

#include "runtime/report/account.h"
#include "runtime/report/table.h"

namespace backstay::report {

std::string as_text(const Account& account);
std::string as_json(const Account& account);
// A page that loads nothing and runs nothing.
std::string as_page(const Account& account);

// What the text and the page share.
std::string describe_outcome(const Account& account);
std::string describe_period(const Account& account);
std::vector<std::string> caveats_of(const Account& account);
Table cause_table(const Account& account);
Table incident_table(const Account& account);
Table host_table(const Account& account);

}  // namespace backstay::report
