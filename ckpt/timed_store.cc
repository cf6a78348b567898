#include "ckpt/timed_store.h"

#include <algorithm>
#include <condition_variable>
#include <mutex>
#include <set>
#include <thread>
#include <utility>

#include "base/error.h"
#include "base/mapping.h"
#include "base/units.h"

namespace backstay::ckpt {
namespace {

constexpr std::size_t kMostBytesPerCall = 32 * kMiB;
constexpr std::size_t kMostLeftBehind = 64;
constexpr Seconds kGlance{0.1};

// Runs the calls. Those that are left behind share it, so it may outlive the store's user.
class Watch : public std::enable_shared_from_this<Watch> {
 public:
  Watch(std::unique_ptr<Store> store, Seconds patience)
      : store_(std::move(store)), patience_(patience) {}

  const Store& store() const { return *store_; }

  // `work` must own all that it touches, apart from the store.
  void run(const std::string& key, std::function<void(Store&)> work) {
    std::unique_lock lock(mutex_);
    if (left_behind_.size() >= kMostLeftBehind || left_behind_.contains(key)) {
      throw_silent(key);
    }
    const auto call = std::make_shared<Call>(Call{key, std::move(work)});
    std::thread thread([self = shared_from_this(), call] { self->carry_out(*call); });
    // A process that was suspended hasn't been kept waiting.
    WatchClock clock;
    for (const Instant began = clock.read();
         !returned_.wait_for(lock, kGlance, [&] { return call->done; });) {
      if (clock.read() - began > patience_) {
        thread.detach();
        call->left_behind = true;
        left_behind_.insert(key);
        throw_silent(key);
      }
    }
    lock.unlock();
    thread.join();
    if (call->failure) {
      std::rethrow_exception(call->failure);
    }
  }

  template <class Work>
  auto result_of(const std::string& key, Work work) {
    const auto result = std::make_shared<decltype(work(*store_))>();
    run(key, [result, work = std::move(work)](Store& store) { *result = work(store); });
    return std::move(*result);
  }

 private:
  struct Call {
    std::string key;
    std::function<void(Store&)> work;
    std::exception_ptr failure;
    bool done = false;
    bool left_behind = false;
  };

  void carry_out(Call& call) {
    try {
      std::exchange(call.work, nullptr)(*store_);
    } catch (...) {
      call.failure = std::current_exception();
    }
    const std::scoped_lock lock(mutex_);
    call.done = true;
    if (call.left_behind) {
      left_behind_.erase(left_behind_.find(call.key));
    }
    returned_.notify_all();
  }

  [[noreturn]] void throw_silent(const std::string& key) const {
    throw Error("{} has not answered for {}", store_->describe(key), format_duration(patience_));
  }

  std::unique_ptr<Store> store_;
  Seconds patience_;
  std::mutex mutex_;
  std::condition_variable returned_;
  std::multiset<std::string> left_behind_;
};

// Calls `move(offset, size)` for each part of a transfer.
void in_parts(std::size_t bytes, const Progress& progress,
              const std::function<void(std::size_t, std::size_t)>& move) {
  for (std::size_t done = 0; done < bytes;) {
    const std::size_t size = std::min(kMostBytesPerCall, bytes - done);
    move(done, size);
    done += size;
    if (progress) {
      progress(done);
    }
  }
}

// A reader or a writer. A call that is left behind shares it, and blocks its key meanwhile.
template <class File>
class Watched {
 public:
  Watched(std::shared_ptr<Watch> watch, std::string key, std::unique_ptr<File> file)
      : watch_(std::move(watch)), key_(std::move(key)), file_(std::move(file)) {}

  // Closing can wait for the storage too.
  ~Watched() {
    try {
      watch_->run(key_, [file = std::move(file_)](Store&) {});
    } catch (const Error&) {
      // Whatever needed this file has had its answer.
    }
  }

  void run(const std::function<void(File&)>& work) {
    watch_->run(key_, [file = file_, work](Store&) { work(*file); });
  }

 private:
  std::shared_ptr<Watch> watch_;
  std::string key_;
  std::shared_ptr<File> file_;
};

class TimedWriter : public Store::Writer, Watched<Store::Writer> {
 public:
  using Watched::Watched;

  void append(Bytes bytes, const Progress& progress) override {
    in_parts(bytes.size(), progress, [&](std::size_t done, std::size_t size) {
      part_->assign(&bytes[done], &bytes[done] + size);
      run([part = part_](Store::Writer& file) { file.append(*part, {}); });
    });
  }

  void finish() override {
    run([](Store::Writer& file) { file.finish(); });
  }

 private:
  std::shared_ptr<std::vector<std::byte>> part_ = std::make_shared<std::vector<std::byte>>();
};

class TimedReader : public Store::Reader, Watched<Store::Reader> {
 public:
  TimedReader(std::shared_ptr<Watch> watch, std::string key, std::uint64_t size,
              std::unique_ptr<Store::Reader> file)
      : Watched(std::move(watch), std::move(key), std::move(file)), size_(size) {}

  std::uint64_t size() const override { return size_; }

  void read(std::uint64_t offset, MutableBytes into, const Progress& progress) override {
    in_parts(into.size(), progress, [&](std::size_t done, std::size_t size) {
      // It isn't kept, since a program may have many files open to read.
      const auto part = std::make_shared<Mapping>(Mapping::anonymous(size));
      run([at = offset + done, part](Store::Reader& file) { file.read(at, part->bytes(), {}); });
      std::ranges::copy(part->bytes(), &into[done]);
    });
  }

 private:
  std::uint64_t size_;
};

class TimedStore : public Store {
 public:
  explicit TimedStore(std::shared_ptr<Watch> watch) : watch_(std::move(watch)) {}

  std::unique_ptr<Writer> create(const std::string& key, std::uint64_t least_bytes) override {
    return std::make_unique<TimedWriter>(watch_, key, watch_->result_of(key, [=](Store& store) {
      return store.create(key, least_bytes);
    }));
  }

  std::unique_ptr<Reader> open(const std::string& key) override {
    auto file = watch_->result_of(key, [=](Store& store) { return store.open(key); });
    const std::uint64_t size = file->size();
    return std::make_unique<TimedReader>(watch_, key, size, std::move(file));
  }

  bool create_exclusively(const std::string& key, Bytes bytes) override {
    return watch_->result_of(key, [key, copy = std::string(text_of(bytes))](Store& store) {
      return store.create_exclusively(key, bytes_of(copy));
    });
  }

  std::vector<std::string> list(const std::string& folder) override {
    return watch_->result_of(folder, [=](Store& store) { return store.list(folder); });
  }

  void remove(const std::string& key) override {
    watch_->run(key, [=](Store& store) { store.remove(key); });
  }

  void sync(const std::string& folder) override {
    watch_->run(folder, [=](Store& store) { store.sync(folder); });
  }

  bool try_rename(const std::string& from, const std::string& to) override {
    return watch_->result_of(to, [=](Store& store) { return store.try_rename(from, to); });
  }

  bool is_link(const std::string& folder) override {
    return watch_->result_of(folder, [=](Store& store) { return store.is_link(folder); });
  }

  std::string describe(const std::string& key) const override {
    return watch_->store().describe(key);
  }

 private:
  std::shared_ptr<Watch> watch_;
};

}  // namespace

std::unique_ptr<Store> with_timeout(std::unique_ptr<Store> store, Seconds patience) {
  return std::make_unique<TimedStore>(std::make_shared<Watch>(std::move(store), patience));
}

}  // namespace backstay::ckpt
