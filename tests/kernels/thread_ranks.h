#pragma once

#include <barrier>
#include <functional>
#include <future>
#include <string>
#include <vector>

#include "tests/kernels/test_devices.h"

namespace backstay::kernels {

// Runs body(rank, device, peers) on a thread for each rank, and rethrows what a rank threw. The
// peers come from create(device, membership), and are connected over loopback.
template <class Create, class Body>
void run_thread_ranks(const std::string& device_name, int ranks, Create create, Body body) {
  std::vector<std::string> cards(ranks);
  std::barrier together(ranks);
  std::vector<std::future<void>> threads(ranks);
  for (int rank = 0; rank < ranks; ++rank) {
    threads[rank] = std::async(std::launch::async, [&, rank] {
      const auto device = open_test_device(device_name, rank);
      const auto peers = create(*device, Membership{Rank(rank), ranks, "127.0.0.1"});
      peers->connect([&](const std::string& card) {
        cards[rank] = card;
        together.arrive_and_wait();
        std::vector<std::string> all = cards;
        together.arrive_and_wait();
        return all;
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

inline void run_thread_ranks(const std::string& device_name, int ranks,
                             const std::function<void(Rank, Device&, Communicator&)>& body) {
  run_thread_ranks(device_name, ranks, std::mem_fn(&Device::create_communicator), body);
}

}  // namespace backstay::kernels
