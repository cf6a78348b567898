#include "runtime/doctor/meeting.h"

#include <poll.h>
#include <sys/socket.h>

#include <thread>
#include <utility>

#include "base/json.h"

namespace backstay::doctor {
namespace {

using nlohmann::json;
using Side = ckpt::TrustedSocket::Side;

constexpr Seconds kHandshakePatience{10};
// For the slowest node's slowest check.
constexpr Seconds kPatience{900};
constexpr std::chrono::milliseconds kPause{100};
constexpr std::size_t kLargestMessage = 256 * kMiB;

}  // namespace

Meeting::Link::Link(Fd connected, const ckpt::Secret& secret, Side side, const std::string& peer)
    : socket(std::move(connected)), trusted(socket, secret, side, peer), host(peer) {
  set_patience(socket, kPatience);
}

void Meeting::Link::send(const json& message) try {
  trusted.send(to_msgpack(message));
} catch (const Error& error) {
  throw Error("lost the doctor on {}: {}", host, error.what());
}

json Meeting::Link::receive() try {
  return json::from_msgpack(trusted.receive(kLargestMessage));
} catch (const Error& error) {
  throw Error("lost the doctor on {}: {}", host, error.what());
}

Meeting::Meeting(const DoctorOptions& options, ckpt::Store& store, ckpt::Secret secret)
    : options_(options),
      office_(store),
      secret_(std::move(secret)),
      deadline_(now() + options.job.spec.join_timeout) {
  allow_many_sockets();
  for (bool is_half_written = false; options.nodes > 1 && now() < deadline_;
       std::this_thread::sleep_for(kPause)) {
    const coordinator::Office::Lease lease = office_.look();
    if (!lease.holder && !lease.vacant() && !std::exchange(is_half_written, true)) {
      continue;
    }
    // A holder that doesn't answer is most likely left over from a doctor that was killed.
    if ((lease.holder && attend(*lease.holder)) || chair(lease)) {
      return;
    }
  }
  links_.clear();
  hosts_ = {options.job.host};
}

bool Meeting::attend(const coordinator::Epoch& holder) try {
  if (!holder.reachable_from_here()) {
    throw Error("another node listens on its own loopback address");
  }
  links_.clear();
  Link& link = links_.emplace_back(connect_to(holder.address, kHandshakePatience), secret_,
                                   Side::client, holder.address.text());
  link.send(options_.job.host);
  set_patience(link.socket, kPatience + options_.job.spec.join_timeout);
  const json welcome = link.receive();
  index_ = welcome.at("index");
  hosts_ = welcome.at("hosts");
  link.host = hosts_.at(0);
  return true;
} catch (const Error& error) {
  obstacle_ = error.what();
  return false;
}

bool Meeting::chair(const coordinator::Office::Lease& lease) {
  links_.clear();
  const Fd listener = listen_on({options_.job.address, 0});
  const auto epoch = office_.take(lease, local_endpoint(listener));
  if (!epoch) {
    return false;
  }
  while (std::ssize(links_) + 1 < options_.nodes && now() < deadline_) {
    pollfd caller{listener.get(), POLLIN, 0};
    if (poll(&caller, 1, kPause.count()) > 0) {
      admit(listener);
    } else if (!office_.is_held_by(*epoch)) {
      links_.clear();
      return false;
    }
  }
  hosts_ = {options_.job.host};
  for (const Link& link : links_) {
    hosts_.push_back(link.host);
  }
  for (int index = 0; Link & link : links_) {
    link.send({{"index", ++index}, {"hosts", hosts_}});
  }
  return true;
}

void Meeting::admit(const Fd& listener) try {
  Fd socket(checked(accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC), "accept", "a node"));
  set_patience(socket, kHandshakePatience);
  std::list<Link> newcomer;
  Link& link = newcomer.emplace_back(std::move(socket), secret_, Side::server, "a node");
  link.host = link.receive();
  links_.splice(links_.end(), newcomer);
} catch (const Error& error) {
  obstacle_ = error.what();
}

std::vector<json> Meeting::gather(const json& own) {
  if (index_ > 0) {
    links_.front().send(own);
    return {};
  }
  std::vector<json> values(1, own);
  for (Link& link : links_) {
    values.push_back(link.receive());
  }
  return values;
}

json Meeting::broadcast(const json& value) {
  if (index_ > 0) {
    return links_.front().receive();
  }
  for (Link& link : links_) {
    link.send(value);
  }
  return value;
}

std::vector<json> Meeting::all_gather(const json& own) {
  return broadcast(gather(own)).get<std::vector<json>>();
}

}  // namespace backstay::doctor
