#pragma once

#include <memory>
#include <optional>

#include "base/clock.h"
#include "base/socket.h"
#include "ckpt/secret.h"
#include "runtime/coordinator/action.h"

// The gRPC transport between agents and the coordinator: mutual TLS with the job's secret. These
// are the only two classes that know gRPC.
namespace backstay::coordinator {

// The coordinator's ends of all streams, driven by one thread.
class AgentStreams {
 public:
  struct Received {
    AgentId agent;
    // Nothing when the stream has ended, which is the last that is heard of it.
    std::optional<proto::Report> report;
  };

  // Throws Error if it can't listen there. Port 0 takes any.
  AgentStreams(const Endpoint& endpoint, const ckpt::Secret& secret);
  ~AgentStreams();

  const Endpoint& endpoint() const;
  std::size_t size() const;

  // Waits for a report. Nothing after `patience`, or when woken.
  std::optional<Received> next(Seconds patience);
  // Queues the command; it never blocks. Does nothing for a stream that has ended.
  void send(AgentId agent, const proto::Command& command);
  void disconnect(AgentId agent);
  void disconnect_all();

  // The only method that other threads may call.
  void wake();

 private:
  class Server;
  std::unique_ptr<Server> server_;
};

// An agent's end of its stream. Thread-safe, with one thread receiving.
class CoordinatorStream {
 public:
  // Null if the coordinator doesn't answer, or doesn't have the secret.
  static std::unique_ptr<CoordinatorStream> open(const Endpoint& endpoint,
                                                 const ckpt::Secret& secret);
  ~CoordinatorStream();

  // Waits for a command. Nothing once the stream has ended.
  std::optional<proto::Command> receive();
  // Queues the report; it never blocks.
  void send(proto::Report report);
  // Ends the stream, and wakes receive().
  void cancel();

 private:
  struct Call;
  explicit CoordinatorStream(std::unique_ptr<Call> call);

  std::unique_ptr<Call> call_;
};

}  // namespace backstay::coordinator
