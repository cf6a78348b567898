#pragma once

#include <string>

#include "runtime/train/options.h"

// A Hugging Face model's config.json.
namespace backstay::cli {

enum class Family { gpt2, llama, gemma, mixtral };

struct HfModel {
  Family family = Family::llama;
  train::Architecture architecture;
};

// Throws InputError, with `file` and the key, for what the trainer's model can't express.
HfModel parse_hf_config(const std::string& text, const std::string& file);

// The architecture's flags, less whatever makes no difference to the logits.
train::FlagValues flags_that_matter(train::Architecture shape);

// The family that is nearest to the architecture.
Family family_of(const train::Architecture& architecture);

// Throws InputError, with the flags, for what that family can't express.
std::string make_hf_config(const train::Architecture& architecture);

}  // namespace backstay::cli
