// The C API's saving and loading with no job. runtime/cli/scribe_command.cc is the other side.

#include <mutex>

#include "ckpt/slot.h"
#include "runtime/capi/command.h"
#include "runtime/capi/packing.h"
#include "runtime/capi/status.h"
#include "runtime/rank/channel.h"
#include "runtime/rank/scribe_protocol.h"

using namespace backstay;
using Kind = rank::Errand::Kind;

struct backstay_scribe {
  rank::Answer send(const rank::Errand& errand, const Fd* memory = nullptr) {
    const std::scoped_lock lock(mutex);
    channel.send_frame(encode(errand),
                       memory != nullptr ? std::vector{memory->get()} : std::vector<int>());
    const auto frame = channel.await_frame();
    if (!frame) {
      throw Error("the process that reads and writes checkpoints has ended");
    }
    rank::Answer answer = rank::decode_answer(frame->bytes);
    if (answer.status == ExitStatus::bad_input) {
      throw InputError("{}", answer.error);
    }
    if (answer.status != ExitStatus::finished) {
      throw Error("{}", answer.error);
    }
    return answer;
  }

  rank::Channel channel{capi::start_command("scribe", {})};
  std::recursive_mutex mutex;
  // Of the last draft that was written. Sending one can take longer than writing its piece.
  ckpt::Layout written;
};

struct backstay_draft {
  const backstay_layout& layout;
  ckpt::Slot slot;
};

namespace {

constexpr std::size_t kWindowBytes = 64 * kMiB;

// Reads slices through a slot of bounded size.
class Window {
 public:
  Window(backstay_scribe& scribe, const backstay_layout& whole)
      : scribe_(scribe),
        memory_(create_shared_memory("backstay-window",
                                     std::min(kWindowBytes, whole.layout.bytes) + kBlockBytes)),
        mapping_(Mapping::shared(memory_, "a window on a checkpoint")) {
    parts_.threads = whole.threads;
    ckpt::fault_in_slots({}, {mapping_.bytes()});
  }

  void add(ckpt::Slice slice, std::byte* to) {
    const std::int64_t end = slice.first + slice.count;
    const std::size_t width = size_of(slice.tensor.dtype);
    do {
      const std::size_t wanted = (end - slice.first) * width;
      if (parts_.layout.bytes + std::min(wanted, kWindowBytes) > kWindowBytes) {
        flush();
      }
      slice.count = static_cast<std::int64_t>(std::min(wanted, kWindowBytes) / width);
      parts_.add(slice, false);
      data_.push_back(to);
      slice.first += slice.count;
      to += slice.bytes();
    } while (slice.first < end);
  }

  void flush() {
    scribe_.send({.kind = Kind::read, .layout = parts_.layout}, &memory_);
    capi::unpack(parts_, mapping_.bytes(), data_.data());
    parts_ = {.threads = parts_.threads};
    data_.clear();
  }

 private:
  backstay_scribe& scribe_;
  const Fd memory_;
  const Mapping mapping_;
  backstay_layout parts_;
  std::vector<void*> data_;
};

}  // namespace

int backstay_scribe_open(backstay_scribe** scribe) {
  return capi::status_of([&] { *scribe = new backstay_scribe; });
}

void backstay_scribe_close(backstay_scribe* scribe) {
  delete scribe;
}

int backstay_draft_new(const backstay_layout* layout, backstay_draft** draft) {
  return capi::status_of([&] {
    *draft = new backstay_draft{*layout, ckpt::Slot(layout->layout)};
    ckpt::fault_in_slots({}, {(*draft)->slot.state()});
  });
}

int backstay_draft_fill(backstay_draft* draft, const void* const* data) {
  return capi::status_of([&] {
    const ckpt::Slot& slot = draft->slot;
    if (const auto bad = capi::pack(draft->layout, data, slot.state(), slot.checksums())) {
      throw Error("{} is not finite", draft->layout.layout.slices[*bad].tensor.name);
    }
  });
}

void backstay_draft_free(backstay_draft* draft) {
  delete draft;
}

int backstay_save_begin(backstay_scribe* scribe, const char* path, int64_t* save) {
  return capi::status_of([&] { *save = scribe->send({Kind::begin, path}).step; });
}

int backstay_save_write(backstay_scribe* scribe, const char* path, int64_t save, int64_t piece,
                        int64_t pieces, backstay_draft* draft) {
  return capi::status_of([&] {
    const std::scoped_lock lock(scribe->mutex);
    rank::Errand errand{Kind::write, path, save, piece, pieces};
    if (scribe->written != draft->layout.layout) {
      errand.layout = scribe->written = draft->layout.layout;
    }
    scribe->send(errand, &draft->slot.memory());
  });
}

int backstay_save_commit(backstay_scribe* scribe, const char* path, int64_t save, int64_t pieces) {
  return capi::status_of([&] { scribe->send({Kind::commit, path, save, 0, pieces}); });
}

int backstay_load_open(backstay_scribe* scribe, const char* path, int64_t* step,
                       backstay_layout** tensors) {
  return capi::status_of([&] {
    const rank::Answer answer = scribe->send({Kind::open, path, *step});
    auto layout = std::make_unique<backstay_layout>();
    for (const ckpt::LogicalTensor& tensor : answer.tensors) {
      layout->add(ckpt::whole(tensor, 0), false);
    }
    *step = answer.step;
    *tensors = layout.release();
  });
}

int backstay_load_read(backstay_scribe* scribe, const backstay_layout* layout, void* const* data) {
  return capi::status_of([&] {
    Window window(*scribe, *layout);
    for (std::size_t index = 0; index < layout->layout.slices.size(); ++index) {
      if (data[index] != nullptr) {
        window.add(layout->layout.slices[index], static_cast<std::byte*>(data[index]));
      }
    }
    window.flush();
  });
}

int backstay_load_close(backstay_scribe* scribe) {
  return capi::status_of([&] { scribe->send({Kind::close}); });
}
