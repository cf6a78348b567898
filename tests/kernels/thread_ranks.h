#pragma once

#include <barrier>
#include <future>
#include <string>
#include <vector>

#include "tests/kernels/test_devices.h"

namespace backstay::kernels {

// Runs body(rank, device, communicator) on a thread for each rank, connected over loopback, and
// rethrows what a rank threw.
inline void run_thread_ranks(const std::string& device_name, int ranks,
                             const std::function<void(Rank, Device&, Communicator&)>& body) {
  std::vector<std::string> cards(ranks);
  std::barrier together(ranks);
  std::vector<std::future<void>> threads(ranks);
  for (int rank = 0; rank < ranks; ++rank) {
    threads[rank] = std::async(std::launch::async, [&, rank] {
      const auto device = open_test_device(device_name, rank);
      const auto peers = device->create_communicator({Rank(rank), ranks, "127.0.0.1"});
      peers->connect([&](const std::string& card) {
        cards[rank] = card;
        together.arrive_and_wait();
        return cards;
      });
      // No communicator goes while another rank is still in its last collective.
      const std::shared_ptr<void> leave(nullptr, [&](void*) {
        if (std::uncaught_exceptions() > 0) {
          peers->abort();
        }
        together.arrive_and_wait();
      });
      body(Rank(rank), *device, *peers);
    });
  }
  for (auto& thread : threads) {
    thread.get();
  }
}

}  // namespace backstay::kernels
