#include "ckpt/transfer.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/sendfile.h>
#include <sys/socket.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/error.h"
#include "ckpt/slot.h"
#include "ckpt/wire.h"

// A connection carries a PieceRequest and its PieceReply, then any number of Ranges, each answered
// by that many plain bytes.
namespace backstay::ckpt {
namespace {

constexpr Seconds kHandshakePatience{5};
constexpr Seconds kTransferPatience{60};
constexpr std::size_t kMostConnections = 256;
constexpr std::size_t kLargestRequest = kKiB;
constexpr std::size_t kLargestReply = 256 * kMiB;

struct Range {
  std::uint64_t first_chunk;
  std::uint64_t bytes;
};

// Breaks a socket's waits when a stop is requested.
using Breaker = std::stop_callback<std::function<void()>>;

std::function<void()> break_socket(const Fd& socket) {
  return [number = socket.get()] { shutdown(number, SHUT_RDWR); };
}

Range receive_range(TrustedSocket& peer, const Layout& layout) {
  Range range{};
  const std::string bytes = peer.receive(sizeof range);
  std::memcpy(&range, bytes.data(), bytes.size());
  if (range.first_chunk >= layout.chunks() ||
      range.bytes > layout.bytes - range.first_chunk * layout.chunk_bytes) {
    throw Error("a peer asked for bytes outside a piece");
  }
  return range;
}

void send_range(const Fd& socket, PieceSource& source, Range range, const std::stop_token& stop) {
  const Slot* slot = source.slot();
  if (slot == nullptr) {
    // Bad chunks are sent too: the receiver finds them, and knows where else to look.
    read_in_parts(
        source, range.first_chunk, range.bytes, stop,
        [&](std::size_t, Bytes part, const Chunks&) { write_all(socket, part, "a peer"); });
    return;
  }
  auto offset = static_cast<off_t>(range.first_chunk * source.info().layout->chunk_bytes);
  while (range.bytes > 0) {
    const auto count =
        TEMP_FAILURE_RETRY(sendfile(socket.get(), slot->memory().get(), &offset, range.bytes));
    range.bytes -= checked(count, "write to", "a peer");
  }
}

// A client's connection, up to and including the reply.
struct Call {
  Call(const Endpoint& server, const Secret& secret, const std::stop_token& stop)
      : socket(connect_to(server, kHandshakePatience, stop)),
        breaker(stop, break_socket(socket)),
        trusted(socket, secret, TrustedSocket::Side::client, server.text()) {
    set_patience(socket, kTransferPatience);
  }

  Fd socket;
  Breaker breaker;
  TrustedSocket trusted;
};

class RemotePiece : public PieceSource {
 public:
  RemotePiece(PieceInfo info, std::string name, std::unique_ptr<Call> call)
      : PieceSource(std::move(info), std::move(name)), call_(std::move(call)) {}

  Chunks read(std::size_t first_chunk, MutableBytes into, const std::stop_token& stop) override {
    const Range range{first_chunk, into.size()};
    call_->trusted.send(text_of(std::as_bytes(std::span(&range, 1))));
    ChunkCheck check(info(), first_chunk, into, stop);
    for (std::size_t done = 0; done < into.size();) {
      const std::size_t size = std::min(info().layout->chunk_bytes, into.size() - done);
      read_all(call_->socket, into.subspan(done, size), name());
      done += size;
      check.advance(done);
    }
    return check.bad();
  }

 private:
  std::unique_ptr<Call> call_;
};

}  // namespace

PieceServer::PieceServer(const std::string& address, Secret secret, Open open)
    : secret_(std::move(secret)),
      open_(std::move(open)),
      listener_(listen_on({address, 0})),
      acceptor_([this](const std::stop_token& stop) { accept_connections(stop); }) {}

PieceServer::~PieceServer() = default;

void PieceServer::accept_connections(const std::stop_token& stop) {
  const Breaker breaker(stop, break_socket(listener_));
  std::list<Connection> connections;
  while (!stop.stop_requested()) {
    Fd socket(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC));
    connections.remove_if([](const Connection& each) { return each.done.load(); });
    if (!socket || connections.size() >= kMostConnections) {
      continue;
    }
    Connection& connection = connections.emplace_back();
    connection.socket = std::move(socket);
    connection.thread = std::jthread([this, &connection](const std::stop_token& closing) {
      try {
        serve(connection.socket, closing);
      } catch (const Error&) {
        // The peer hung up, or was a stranger. Whoever wanted the piece reports the failure.
      }
      shutdown(connection.socket.get(), SHUT_RDWR);
      connection.done = true;
    });
  }
}

void PieceServer::serve(const Fd& socket, const std::stop_token& stop) {
  const Breaker breaker(stop, break_socket(socket));
  const int on = 1;
  setsockopt(socket.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  set_patience(socket, kHandshakePatience);
  TrustedSocket peer(socket, secret_, TrustedSocket::Side::server, "a peer");
  set_patience(socket, kTransferPatience);
  proto::PieceRequest request;
  parse(peer.receive(kLargestRequest), request, "a request");
  proto::PieceReply reply;
  std::unique_ptr<PieceSource> source;
  try {
    source = open_({from_proto(request.checkpoint()), Rank(request.rank()), request.on_disk()});
    *reply.mutable_index() = to_proto(source->info());
  } catch (const Error& error) {
    reply.set_error(error.what());
  }
  peer.send(reply.SerializeAsString());
  while (source) {
    send_range(socket, *source, receive_range(peer, *source->info().layout), stop);
  }
}

std::unique_ptr<PieceSource> open_remote_piece(const Endpoint& server, const Secret& secret,
                                               const PieceRequest& request,
                                               const std::stop_token& stop) {
  auto call = std::make_unique<Call>(server, secret, stop);
  proto::PieceRequest asked;
  *asked.mutable_checkpoint() = to_proto(request.checkpoint);
  asked.set_rank(request.rank.value);
  asked.set_on_disk(request.on_disk);
  call->trusted.send(asked.SerializeAsString());
  proto::PieceReply reply;
  parse(call->trusted.receive(kLargestReply), reply, server.text());
  if (!reply.has_index()) {
    throw Error("on {}: {}", server.text(), reply.error());
  }
  std::string name =
      fmt::format("rank {}'s step {} {} {}", request.rank, request.checkpoint.step,
                  request.on_disk ? "on the disk of" : "in the memory of", server.text());
  return std::make_unique<RemotePiece>(from_proto(reply.index()), std::move(name), std::move(call));
}

}  // namespace backstay::ckpt
