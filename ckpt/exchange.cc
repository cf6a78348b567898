#include "ckpt/exchange.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/checksum.h"
#include "base/error.h"
#include "ckpt/element.h"
#include "ckpt/whole_tensors.h"

namespace backstay::ckpt {
namespace {

using nlohmann::json;

constexpr const char* kDescription = "backstay";
constexpr const char* kChecksum = "backstay_checksum";
constexpr std::int64_t kLastStep = 1'000'000'000'000;

std::int64_t count_in(const json& number, std::uint64_t most) {
  if (!number.is_number_unsigned() || number.get<std::uint64_t>() > most) {
    throw Error("it has an impossible step or rank");
  }
  return number;
}

// A tensor's checksum starts with what the header says of it. A file's is the sum of its tensors'
// and its description's, so it holds when another program writes the same in another order.
std::uint32_t checksum_of_entry(const LogicalTensor& tensor) {
  return checksum(bytes_of(label_of(tensor) + " " + describe_type(tensor)));
}

std::string format_checksum(std::uint32_t sum) {
  return fmt::format("{:08x}", sum);
}

std::uint32_t checksum_of_tensors(TensorReader& reader,
                                  std::span<const LogicalTensor* const> tensors,
                                  const Meter& meter) {
  std::uint32_t finished = 0;
  std::uint32_t current = 0;
  stream(reader, tensors, [&](const Slice& part, Bytes bytes) {
    if (part.first == 0) {
      finished += std::exchange(current, checksum_of_entry(part.tensor));
    }
    current = checksum(bytes, current);
    meter(bytes.size());
  });
  return finished + current;
}

std::string describe(const ManifestHead& head, std::span<const LogicalTensor* const> tensors) {
  json description{{"step", head.checkpoint.step.value},
                   {"identity", head.recipe.identity},
                   {"settings", head.recipe.settings},
                   {"owners", json::object()}};
  if (head.loss) {
    description["loss"] = *head.loss;
  }
  for (const LogicalTensor* tensor : tensors) {
    if (tensor->owner) {
      description["owners"][label_of(*tensor)] = {tensor->name, tensor->owner->value};
    }
  }
  return description.dump(-1, ' ', false, json::error_handler_t::replace);
}

}  // namespace

void export_safetensors(TensorReader& reader, std::vector<const LogicalTensor*> tensors,
                        const ManifestHead* head, Store::Writer& file, const Meter& meter) {
  // Widest first, so that each is aligned for a reader that maps the file.
  std::ranges::stable_sort(tensors, std::greater(),
                           [](const LogicalTensor* tensor) { return size_of(tensor->dtype); });
  std::map<std::string, std::string> metadata{{"format", "pt"}};
  std::uint32_t sum = checksum_of_tensors(reader, tensors, meter);
  if (head != nullptr) {
    metadata[kDescription] = describe(*head, tensors);
    sum += checksum(bytes_of(metadata[kDescription]));
  }
  metadata[kChecksum] = format_checksum(sum);
  write_safetensors(std::bind_front(&TensorReader::read, &reader), tensors, metadata, file, meter);
}

Import::Import(Store& source, const std::vector<std::string>& keys) : source_(source) {
  for (const std::string& key : keys) {
    File& file = files_.emplace_back(File{key});
    SafetensorsHeader header = read_safetensors_header(*source.open(key), source.describe(key));
    for (Slice& slice : header.tensors) {
      const DType type = slice.tensor.dtype;
      const std::uint32_t sum = checksum_of_entry(slice.tensor);
      items_.push_back({std::move(slice.tensor), &file, slice.offset, type, sum});
    }
    if (keys.size() == 1 && header.metadata.contains(kDescription)) {
      adopt(header.metadata[kDescription]);
    }
    if (header.metadata.contains(kChecksum)) {
      file.expected_checksum = header.metadata[kChecksum];
      file.checksum = checksum(bytes_of(header.metadata[kDescription]));
    }
  }
  std::map<std::string, const File*> holders;
  for (const Item& item : items_) {
    if (const auto [first, added] = holders.emplace(label_of(item.tensor), item.file); !added) {
      throw InputError("tensor {} is in {} and again in {}", first->first,
                       source.describe(first->second->key), source.describe(item.file->key));
    }
  }
  if (items_.empty()) {
    throw InputError("{} has no tensors", source.describe(keys.at(0)));
  }
}

void Import::adopt(const std::string& description) try {
  const json fields = json::parse(description);
  head_.checkpoint.step = Step(count_in(fields.at("step"), kLastStep));
  fields.at("identity").get_to(head_.recipe.identity);
  fields.at("settings").get_to(head_.recipe.settings);
  if (fields.contains("loss") && !fields["loss"].is_null()) {
    head_.loss = fields["loss"].get<double>();
  }
  const json& owners = fields.at("owners");
  for (Item& item : items_) {
    if (const auto found = owners.find(item.tensor.name); found != owners.end()) {
      item.tensor.name = found->at(0);
      item.tensor.owner = Rank(count_in(found->at(1), kMostRanks - 1));
      if (label_of(item.tensor) != found.key()) {
        throw Error("it takes tensor {} for {}", found.key(), label_of(item.tensor));
      }
    }
  }
} catch (const std::exception& error) {
  throw InputError("the Backstay metadata of {} is damaged: {}",
                   source_.describe(files_.front().key), error.what());
}

std::vector<LogicalTensor> Import::tensors() const {
  std::vector<LogicalTensor> tensors;
  std::ranges::transform(items_, std::back_inserter(tensors), &Item::tensor);
  return tensors;
}

void Import::start_afresh(std::span<const std::string_view> prefixes) {
  head_ = {};
  for (Item& item : std::exchange(items_, {})) {
    const auto has = [&](std::string_view prefix) { return item.tensor.name.starts_with(prefix); };
    const bool dropped = item.tensor.owner || std::ranges::any_of(prefixes, has);
    (dropped ? dropped_ : items_).push_back(std::move(item));
  }
  const std::size_t weights = items_.size();
  for (Item& item : items_) {
    if (!fits_float(item.tensor.dtype)) {
      throw InputError("tensor {} is {}, and training starts only from f32, bf16 or f16 weights",
                       item.tensor.name, name_of(item.tensor.dtype));
    }
    item.tensor.dtype = DType::f32;
  }
  for (const std::string_view prefix : prefixes) {
    for (std::size_t index = 0; index < weights; ++index) {
      LogicalTensor zeros = items_[index].tensor;
      zeros.name.insert(0, prefix);
      items_.push_back({std::move(zeros)});
    }
  }
}

// `from` counts the bytes of the tensor as it will be in the checkpoint.
void Import::read(Item& item, std::uint64_t from, MutableBytes into) {
  if (item.file == nullptr) {
    std::ranges::fill(into, std::byte{});
    return;
  }
  if (item.stored_type == item.tensor.dtype) {
    read_stored(item, from, into);
    return;
  }
  std::vector<std::byte> halves(into.size() / 2);
  read_stored(item, from / 2, halves);
  widen(item.stored_type, halves, into);
}

// Each byte of an item is read once, and in order.
void Import::read_stored(Item& item, std::uint64_t from, MutableBytes into) {
  if (std::exchange(open_file_, item.file) != item.file) {
    reader_ = source_.open(item.file->key);
  }
  reader_->read(item.offset + from, into, {});
  item.checksum = checksum(into, item.checksum);
}

void Import::check_files() {
  std::vector<std::byte> part;
  for (Item& item : dropped_) {
    const std::uint64_t size = item.file->expected_checksum ? whole(item.tensor, 0).bytes() : 0;
    for (std::uint64_t done = 0; done < size; done += part.size()) {
      part.resize(std::min(kLargestChunk, size - done));
      read_stored(item, done, part);
    }
    item.file->checksum += item.checksum;
  }
  for (const Item& item : items_) {
    if (item.file != nullptr) {
      item.file->checksum += item.checksum;
    }
  }
  for (const File& file : files_) {
    if (file.expected_checksum && file.expected_checksum != format_checksum(file.checksum)) {
      throw InputError(
          "{} is damaged: it fails the checksum that it was exported with. If it was changed on "
          "purpose, save it without {} in its metadata",
          source_.describe(file.key), kChecksum);
    }
  }
}

void Import::commit_to(Store& store, Generation generation, const Meter& meter) {
  auto item = items_.begin();
  const auto read_slices = [&](std::span<const Slice> slices, MutableBytes into) {
    for (const Slice& slice : slices) {
      item = std::find_if(item, items_.end(), [&](Item& it) { return it.tensor == slice.tensor; });
      read(*item, slice.first * size_of(slice.tensor.dtype),
           into.subspan(slice.offset, slice.bytes()));
    }
  };
  head_.checkpoint.generation = generation;
  commit_tensors(store, head_, tensors(), read_slices, meter, [this] { check_files(); });
}

}  // namespace backstay::ckpt
