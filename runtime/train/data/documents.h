#pragma once

#include <functional>
#include <span>
#include <string_view>

#include "runtime/train/data/corpus.h"

namespace backstay::data {

// A document for the key of that index. Its texts are valid UTF-8, and last until this returns.
using DocumentSink = std::function<void(std::size_t key, std::span<const std::string_view> texts)>;

// Passes on each document of a batch in turn: from JSON, one for each key. An InputError, the
// sink's too, is given the file's name and the line's number.
void read_documents(Batch& batch, const std::vector<std::string>& keys, const DocumentSink& sink);

}  // namespace backstay::data
