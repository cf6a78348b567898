// A block's threads, as fibers of the calling thread.

#include <ucontext.h>

#include <array>
#include <memory>
#include <vector>

#include "base/log.h"
#include "base/mapping.h"
#include "tests/kernels/emulation/cuda_runtime.h"

namespace backstay::kernels::emulation {
namespace {

// swapcontext() makes a system call, so it only starts a fiber.
using Place = std::array<void*, 5>;

// ASan would take a jump for the unwinding of one stack.
__attribute__((noinline, no_sanitize("address"))) void jump_to(Place& place) {
  __builtin_longjmp(place.data(), 1);
}

__attribute__((noinline, no_sanitize("address"))) void switch_to(Place& from, Place& to) {
  if (__builtin_setjmp(from.data()) == 0) {
    jump_to(to);
  }
}

// A barrier whose threads each leave a value. Rounds alternate between two sets of values, since a
// thread may reach the next round before another has read this one's.
struct Meeting {
  unsigned arrived = 0;
  std::uint64_t round = 0;
  std::array<std::array<std::uint64_t, kWarp>, 2> values = {};
};

struct Fiber {
  Mapping stack = Mapping::anonymous(64 * kKiB);
  Place place = {};
  bool running = false;
  // It can't go on while this meeting is in this round.
  const Meeting* meeting = nullptr;
  std::uint64_t round = 0;
};

struct Block {
  std::vector<std::unique_ptr<Fiber>> fibers;
  Place scheduler = {};
  const std::function<void()>* kernel = nullptr;
  unsigned threads = 0;
  Meeting all;
  std::array<Meeting, 32> warps;
};

Block block;

void live() {
  Fiber& self = *block.fibers.back();
  while (true) {
    switch_to(self.place, block.scheduler);
    (*block.kernel)();
    self.running = false;
  }
}

[[gnu::noinline]] void add_fiber() {
  const MutableBytes stack = block.fibers.emplace_back(std::make_unique<Fiber>())->stack.bytes();
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {.ss_sp = stack.data(), .ss_size = stack.size()};
  context.uc_link = nullptr;
  makecontext(&context, live, 0);
  if (__builtin_setjmp(block.scheduler.data()) == 0) {
    setcontext(&context);
  }
}

void attend(Meeting& meeting, unsigned expected) {
  Fiber& self = *block.fibers[threadIdx.x];
  self.meeting = &meeting;
  self.round = meeting.round;
  if (++meeting.arrived == expected) {
    meeting.arrived = 0;
    ++meeting.round;
  }
  switch_to(self.place, block.scheduler);
  self.meeting = nullptr;
}

// Lets one warp go as far as it can without the others. Returns whether it moved.
bool run_warp(unsigned warp, bool reversed) {
  bool moved = false;
  for (bool again = true; again; moved |= again) {
    again = false;
    for (unsigned lane = 0; lane < kWarp; ++lane) {
      threadIdx.x = warp * kWarp + (reversed ? kWarp - 1 - lane : lane);
      Fiber& fiber = *block.fibers[threadIdx.x];
      if (fiber.running && (fiber.meeting == nullptr || fiber.meeting->round != fiber.round)) {
        switch_to(block.scheduler, fiber.place);
        again = true;
      }
    }
  }
  return moved;
}

void run_block(bool reversed) {
  const unsigned warps = block.threads / kWarp;
  for (unsigned thread = 0; thread < block.threads; ++thread) {
    block.fibers[thread]->running = true;
  }
  for (bool moved = true; moved;) {
    moved = false;
    for (unsigned warp = 0; warp < warps; ++warp) {
      moved |= run_warp(reversed ? warps - 1 - warp : warp, reversed);
    }
  }
  for (const auto& fiber : block.fibers) {
    if (fiber->running) {
      log_error("a kernel's threads wait for others that never come");
      std::abort();
    }
  }
}

}  // namespace

void run_grid(unsigned blocks, unsigned threads, const std::function<void()>& kernel) {
  while (block.fibers.size() < threads) {
    add_fiber();
  }
  block.kernel = &kernel;
  block.threads = threads;
  gridDim.x = blocks;
  for (unsigned left = blocks; left > 0; --left) {
    blockIdx.x = left - 1;
    run_block(left % 2 == 0);
  }
}

bool meet_block(bool vote) {
  std::uint64_t& any = block.all.values[block.all.round % 2][0];
  any = (block.all.arrived > 0 && any != 0) || vote;
  attend(block.all, block.threads);
  return any != 0;
}

const std::uint64_t* meet_warp(std::uint64_t value) {
  Meeting& warp = block.warps[threadIdx.x / kWarp];
  auto& values = warp.values[warp.round % 2];
  values[threadIdx.x % kWarp] = value;
  attend(warp, kWarp);
  return values.data();
}

}  // namespace backstay::kernels::emulation
