#pragma once

#include <atomic>
#include <functional>
#include <list>
#include <memory>
#include <stop_token>
#include <thread>

#include "base/socket.h"
#include "ckpt/piece.h"
#include "ckpt/secret.h"
#include "ckpt/throttle.h"

// Pieces between agents. The one that wants a piece pulls it, so nobody writes to another's memory.
// The process must have SIGPIPE blocked or ignored.
namespace backstay::ckpt {

struct PieceRequest {
  CheckpointId checkpoint;
  Rank rank;
  // From the node's local disk, rather than from its memory.
  bool on_disk = false;
};

// Serves this node's pieces to whoever has the job's secret. Those that have yet to prove it are
// limited in number and in time, so strangers can't use up the node's threads or descriptors.
class PieceServer {
 public:
  // Called on the server's threads, several at once. Throws Error if the node has no such piece.
  using Open = std::function<std::unique_ptr<PieceSource>(const PieceRequest&)>;

  PieceServer(const std::string& address, Secret secret, Open open);
  // Breaks the transfers that are under way.
  ~PieceServer();

  Endpoint endpoint() const { return local_endpoint(listener_); }

 private:
  enum class Stage { unproven, trusted, done };
  struct Connection {
    Fd socket;
    Instant accepted;
    std::atomic<Stage> stage = Stage::unproven;
    std::jthread thread;
  };

  void accept_connections(const std::stop_token& stop);
  static bool make_room(std::list<Connection>& connections, Instant now);
  void serve(Connection& connection, const std::stop_token& stop);

  Secret secret_;
  Open open_;
  Fd listener_;
  std::jthread acceptor_;
};

// How to reach other nodes. What it refers to must outlive the pieces that are opened with it.
struct Route {
  const Secret& secret;
  // One connection can't fill a fast link, so a long read is split over up to this many.
  int streams = 1;
  Throttle* throttle = nullptr;

  int streams_for(std::size_t bytes) const;
};

// A piece on another node. Throws Error if it can't be had. A stop breaks any wait at once.
std::unique_ptr<PieceSource> open_remote_piece(const Endpoint& server, const Route& route,
                                               const PieceRequest& request,
                                               const std::stop_token& stop);

}  // namespace backstay::ckpt
