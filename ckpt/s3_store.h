#pragma once

#include <memory>
#include <string>

#include "ckpt/store.h"

namespace backstay::ckpt {

constexpr std::string_view kS3Scheme = "s3://";

// A store under "s3://bucket/prefix". Large files go up and come down in parallel parts, on threads
// that end with their writer or read. A file appears whole or not at all. Throws InputError for a
// bad URL, and contacts nobody yet.
std::unique_ptr<Store> open_s3_store(const std::string& url);

}  // namespace backstay::ckpt
