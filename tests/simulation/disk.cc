#include "tests/simulation/disk.h"

namespace backstay::simulation {

using ckpt::CheckpointId;

bool Disk::Folder::is_whole() const {
  return head && std::ranges::all_of(head->ranks_here, [this](Rank number) {
           const auto file = files.find(number);
           return file != files.end() && file->second.piece &&
                  file->second.piece->pieces == head->ranks;
         });
}

int Disk::create(CheckpointId id, Rank piece) {
  folders[id].files[piece] = {++inodes};
  return inodes;
}

void Disk::finish(CheckpointId id, int inode, const Piece& piece) {
  if (const auto folder = folders.find(id); folder != folders.end()) {
    for (auto& [number, file] : folder->second.files) {
      file.piece = file.inode == inode ? piece : file.piece;
    }
  }
}

std::optional<Piece> Disk::open(CheckpointId id, Rank piece) const {
  const auto folder = folders.find(id);
  if (folder == folders.end() || !folder->second.files.contains(piece)) {
    return std::nullopt;
  }
  return folder->second.files.at(piece).piece;
}

const ckpt::ManifestHead* Disk::head_of(CheckpointId id) const {
  const auto folder = folders.find(id);
  return folder != folders.end() && folder->second.head ? &*folder->second.head : nullptr;
}

bool Disk::has_whole(CheckpointId id) const {
  return folders.contains(id) && folders.at(id).is_whole();
}

std::vector<ckpt::Entry> Disk::list() const {
  std::vector<ckpt::Entry> entries;
  entries.reserve(folders.size());
  for (const auto& [id, folder] : folders) {
    const auto is_there = [&files = folder.files](Rank piece) { return files.contains(piece); };
    const bool lacks = folder.head && !std::ranges::all_of(folder.head->ranks_here, is_there);
    entries.push_back({id, folder.head, "", lacks, folder.pinned});
  }
  return entries;
}

void Disk::remove(CheckpointId id) {
  if (folders.contains(id) && !folders.at(id).pinned) {
    folders.erase(id);
  }
}

}  // namespace backstay::simulation
