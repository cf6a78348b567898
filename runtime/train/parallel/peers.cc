#include "runtime/train/parallel/peers.h"

#include <algorithm>

namespace backstay::train {

Peers::Peers(const ParallelLayout& layout, kernels::Device& device,
             const kernels::Membership& everyone) {
  for (int index = 0; index < kCircles; ++index) {
    const auto circle = static_cast<Circle>(index);
    by_circle_[index] = of(layout.canonical(circle));
    const bool is_needed = circle == Circle::everyone || layout.members(circle, Rank(0)).size() > 1;
    if (by_circle_[index] != nullptr || !is_needed ||
        (circle != Circle::everyone && layout.canonical(circle) != circle)) {
      continue;
    }
    Link& link = links_.emplace_back(Link{layout.members(circle, everyone.rank)});
    if (!link.members.empty()) {
      const Rank own(std::ranges::find(link.members, everyone.rank) - link.members.begin());
      link.communicator = device.create_communicator(
          {own, static_cast<int>(link.members.size()), everyone.address});
      by_circle_[index] = link.communicator.get();
    }
  }
}

// Every rank takes part in every exchange.
void Peers::connect(const kernels::Exchange& exchange) {
  for (const Link& link : links_) {
    const auto among_members = [&](const std::string& card) {
      const std::vector<std::string> all = exchange(card);
      std::vector<std::string> cards;
      cards.reserve(link.members.size());
      for (const Rank member : link.members) {
        cards.push_back(all.at(member.value));
      }
      return cards;
    };
    if (link.communicator) {
      link.communicator->connect(among_members);
    } else {
      exchange("");
    }
  }
}

void Peers::synchronize(kernels::Stream& stream) {
  for (const Link& link : links_) {
    if (link.communicator) {
      link.communicator->synchronize(stream);
    }
  }
}

void Peers::abort() {
  for (const Link& link : links_) {
    if (link.communicator) {
      link.communicator->abort();
    }
  }
}

}  // namespace backstay::train
