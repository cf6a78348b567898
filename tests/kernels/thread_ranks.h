#pragma once

#include <barrier>
#include <future>
#include <string>
#include <vector>

#include "kernels/device.h"

namespace backstay::kernels {

// Runs body(rank, device, communicator) on a thread for each rank, connected over loopback, and
// rethrows what a rank threw.
inline void run_thread_ranks(const std::string& device_name, int ranks,
                             const std::function<void(Rank, Device&, Communicator&)>& body) {
  std::vector<std::string> cards(ranks);
  std::barrier dealt(ranks);
  std::vector<std::future<void>> threads(ranks);
  for (int rank = 0; rank < ranks; ++rank) {
    threads[rank] = std::async(std::launch::async, [&, rank] {
      const auto device = open_device(device_name);
      const auto peers = device->create_communicator({Rank(rank), ranks, "127.0.0.1"});
      peers->connect([&](const std::string& card) {
        cards[rank] = card;
        dealt.arrive_and_wait();
        return cards;
      });
      body(Rank(rank), *device, *peers);
    });
  }
  for (auto& thread : threads) {
    thread.get();
  }
}

}  // namespace backstay::kernels
