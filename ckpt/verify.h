#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ckpt/frame.h"
#include "ckpt/piece.h"
#include "ckpt/store.h"

namespace backstay::ckpt {

// Reads every byte of a checkpoint's files in one store, in bounded memory. Returns one message,
// with the file's name, for each that is damaged or missing.
std::vector<std::string> verify(Store& store, CheckpointId id, const Meter& meter = {});

// Reads all of a piece, and throws Error if a chunk is bad.
void check_chunks(PieceSource& piece, const Meter& meter = {});

// Throws Error if the checkpoint has a damaged receipt. One that is missing or cut short is no
// damage, since it comes after the commit.
void check_receipt(Store& store, CheckpointId id);

// What is wrong, or nothing if `check` doesn't throw. A newer format is not a problem of this kind.
template <class Check>
std::optional<std::string> problem_of(Check check) {
  try {
    check();
    return std::nullopt;
  } catch (const NewerFormat&) {
    throw;
  } catch (const Error& error) {
    return error.what();
  }
}

}  // namespace backstay::ckpt
