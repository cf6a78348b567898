// The input is an AWS profile file, and then the output of a credential_process.

#include "ckpt/s3_account.h"
#include "tests/fuzz/target.h"

void fuzz(std::string_view input) {
  backstay::ckpt::parse_profile(input, "default");
  backstay::ckpt::parse_process_output(input);
}
