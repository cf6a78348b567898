#pragma once

#include <array>
#include <deque>
#include <functional>
#include <optional>

#include "proto/coordinator.pb.h"
#include "tests/simulation/loop.h"

namespace backstay::simulation {

constexpr int kMostHosts = 12;

// Which hosts can reach which.
class Network {
 public:
  Network(Loop& loop, Seconds latency) : loop(loop), latency_(latency) {}

  // In one direction.
  void cut(const Host& from, const Host& to, Instant until);
  Instant cut_until(const Host& from, const Host& to) const {
    return cuts_[from.number][to.number];
  }
  // When a round trip can next be made.
  Instant parted_until(const Host& one, const Host& other) const {
    return std::max(cut_until(one, other), cut_until(other, one));
  }
  // What a client learns by connecting to a port of `server`.
  enum class Probe { listening, refused, silent };
  Probe probe(const Host& client, const Process& server) const;
  Seconds latency() { return loop.random.seconds(0, latency_.count()); }

  Loop& loop;

 private:
  Seconds latency_;
  std::array<std::array<Instant, kMostHosts>, kMostHosts> cuts_{};
};

// One direction of a stream. Messages keep their order, and wait out any cut.
template <class Message>
class Pipe {
 public:
  Pipe(Network& network, const Process& sender, const Process& receiver)
      : network_(network), sender_(sender), receiver_(receiver) {}

  void send(Message message) {
    if (!closed_) {
      push(std::move(message));
    }
  }
  // Ends it after what was sent.
  void close() {
    if (!std::exchange(closed_, true)) {
      push(std::nullopt);
    }
  }
  // Likewise, but the last messages on their way may be lost.
  void abort() {
    Loop& loop = network_.loop;
    while (!closed_ && !queue_.empty() && std::max(queue_.back().due, open_at()) > loop.now() &&
           loop.random.chance(0.5)) {
      queue_.pop_back();
    }
    close();
  }
  // The receiver gives up, and sees the end at once.
  void give_up() {
    queue_.clear();
    closed_ = true;
    network_.loop.after(receiver_, {}, [this] { deliver(std::nullopt); });
  }
  void stall(Instant until) { stalled_until_ = std::max(stalled_until_, until); }

  // Is given nothing at the end, once.
  std::function<void(std::optional<Message>)> on_message;

 private:
  struct Packet {
    Instant due;
    std::optional<Message> message;
  };

  Instant open_at() const {
    return std::max(stalled_until_, network_.cut_until(sender_.host, receiver_.host));
  }

  void push(std::optional<Message> message) {
    queue_.push_back({network_.loop.now() + network_.latency(), std::move(message)});
    if (!std::exchange(pumping_, true)) {
      pump_at(queue_.front().due);
    }
  }

  void pump_at(Instant time) {
    network_.loop.after(receiver_, time - network_.loop.now(), [this] { pump(); });
  }

  void pump() {
    Loop& loop = network_.loop;
    if (const Instant open = open_at(); open > loop.now()) {
      return pump_at(open + loop.random.seconds(0, 0.2));
    }
    if (!queue_.empty() && !sender_.vanished) {
      std::optional<Message> message = std::move(queue_.front().message);
      queue_.pop_front();
      deliver(std::move(message));
    }
    pumping_ = !queue_.empty() && !sender_.vanished;
    if (pumping_) {
      pump_at(queue_.front().due);
    }
  }

  void deliver(std::optional<Message> message) {
    if (!ended_) {
      ended_ = !message;
      on_message(std::move(message));
    }
  }

  Network& network_;
  const Process& sender_;
  const Process& receiver_;
  std::deque<Packet> queue_;
  Instant stalled_until_;
  bool pumping_ = false;
  bool closed_ = false;
  bool ended_ = false;
};

// A gRPC stream from an agent or an operator to a coordinator.
struct Stream {
  Stream(Network& network, const Process& client, const Process& server)
      : client(client), reports(network, client, server), commands(network, server, client) {}

  void cancel_from_client() {
    reports.abort();
    commands.give_up();
  }
  void cancel_from_server() {
    commands.abort();
    reports.give_up();
  }

  const Process& client;
  Pipe<proto::Report> reports;
  Pipe<proto::Command> commands;
};

}  // namespace backstay::simulation
