#include "ckpt/transfer.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/sendfile.h>
#include <sys/socket.h>

#include <algorithm>
#include <cstring>
#include <optional>
#include <system_error>
#include <utility>

#include "base/error.h"
#include "base/in_parallel.h"
#include "ckpt/slot.h"
#include "ckpt/wire.h"

// A connection carries a PieceRequest and its PieceReply, then any number of Ranges, each answered
// by that many plain bytes.
namespace backstay::ckpt {
namespace {

constexpr Seconds kHandshakePatience{5};
constexpr Seconds kTransferPatience{60};
constexpr std::size_t kMostConnections = 1024;
constexpr std::size_t kMostUnproven = 256;
// The time that a handshake is sure of, when others are waiting for its place.
constexpr Seconds kCrowdedPatience{0.25};
constexpr int kSweepMilliseconds = 50;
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

// A client's connection to a piece.
class Call {
 public:
  Call(const Endpoint& server, const Secret& secret, const std::stop_token& stop)
      : name_(server.text()),
        socket_(connect_to(server, kHandshakePatience, stop)),
        breaker_(stop, break_socket(socket_)),
        trusted_(socket_, secret, TrustedSocket::Side::client, name_) {
    set_patience(socket_, kTransferPatience);
  }

  // Comes first.
  PieceInfo ask(const PieceRequest& request) {
    proto::PieceRequest asked;
    *asked.mutable_checkpoint() = to_proto(request.checkpoint);
    asked.set_rank(request.rank.value);
    asked.set_on_disk(request.on_disk);
    trusted_.send(asked.SerializeAsString());
    proto::PieceReply reply;
    parse(trusted_.receive(kLargestReply), reply, name_);
    if (!reply.has_index()) {
      throw Error("on {}: {}", name_, reply.error());
    }
    return from_proto(reply.index());
  }

  Chunks read(const PieceInfo& info, std::size_t first_chunk, MutableBytes into, Throttle* throttle,
              const std::stop_token& stop) {
    const Range range{first_chunk, into.size()};
    trusted_.send(text_of(std::as_bytes(std::span(&range, 1))));
    ChunkCheck check(info, first_chunk, into, stop);
    for (std::size_t done = 0; done < into.size();) {
      const std::size_t size = std::min(info.layout->chunk_bytes, into.size() - done);
      if (throttle != nullptr) {
        throttle->spend(size, stop);
      }
      read_all(socket_, into.subspan(done, size), name_);
      done += size;
      check.advance(done);
    }
    return check.bad();
  }

 private:
  std::string name_;
  Fd socket_;
  Breaker breaker_;
  TrustedSocket trusted_;
};

class RemotePiece : public PieceSource {
 public:
  RemotePiece(const Endpoint& server, const Route& route, const PieceRequest& request,
              std::unique_ptr<Call> call)
      : PieceSource(
            call->ask(request),
            fmt::format("rank {}'s step {} {} {}", request.rank, request.checkpoint.step,
                        request.on_disk ? "on the disk of" : "in the memory of", server.text())),
        server_(server),
        route_(route),
        request_(request),
        call_(std::move(call)) {}

  Chunks read(std::size_t first_chunk, MutableBytes into, const std::stop_token& stop) override {
    const std::size_t chunk_bytes = info().layout->chunk_bytes;
    const std::size_t share =
        round_up(divide_up(into.size(), route_.streams_for(into.size())), chunk_bytes);
    const auto read_share = [&](int stream) {
      std::optional<Call> extra;
      if (stream > 0) {
        extra.emplace(server_, route_.secret, stop).ask(request_);
      }
      const MutableBytes rest = into.subspan(stream * share);
      return (extra ? *extra : *call_)
          .read(info(), first_chunk + stream * share / chunk_bytes,
                rest.first(std::min(share, rest.size())), route_.throttle, stop);
    };
    Chunks bad;
    for (const Chunks& each :
         in_parallel(into.empty() ? 0 : divide_up(into.size(), share), read_share)) {
      bad.insert(bad.end(), each.begin(), each.end());
    }
    return bad;
  }

 private:
  Endpoint server_;
  Route route_;
  PieceRequest request_;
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
  WatchClock clock;
  for (bool short_of_resources = false; !stop.stop_requested();) {
    const bool has_room =
        make_room(connections, clock.read()) && !std::exchange(short_of_resources, false);
    // Without room, callers wait in the kernel's queue.
    pollfd caller{listener_.get(), static_cast<short>(has_room ? POLLIN : 0), 0};
    if (poll(&caller, 1, has_room && connections.empty() ? -1 : kSweepMilliseconds) <= 0) {
      continue;
    }
    Fd socket(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC));
    if (!socket) {
      short_of_resources = true;
      continue;
    }
    Connection& connection = connections.emplace_back(std::move(socket), clock.read());
    try {
      connection.thread = std::jthread([this, &connection](const std::stop_token& closing) {
        try {
          serve(connection, closing);
        } catch (const Error&) {
          // The peer hung up, or was a stranger. Whoever wanted the piece reports the failure.
        }
        shutdown(connection.socket.get(), SHUT_RDWR);
        connection.stage = Stage::done;
      });
    } catch (const std::system_error&) {
      connections.pop_back();
      short_of_resources = true;
    }
  }
}

// Drops connections that are done or overdue. Returns whether there is room for another.
bool PieceServer::make_room(std::list<Connection>& connections, Instant now) {
  std::size_t unproven = std::ranges::count_if(
      connections, [](const Connection& each) { return each.stage == Stage::unproven; });
  // Oldest first. A socket's own timeout would start again with each byte that a stranger drips.
  connections.remove_if([&](const Connection& each) {
    const Seconds patience = unproven < kMostUnproven ? kHandshakePatience : kCrowdedPatience;
    const bool overdue = each.stage == Stage::unproven && now - each.accepted > patience;
    unproven -= overdue ? 1 : 0;
    return overdue || each.stage == Stage::done;
  });
  return unproven < kMostUnproven && connections.size() < kMostConnections;
}

void PieceServer::serve(Connection& connection, const std::stop_token& stop) {
  const Fd& socket = connection.socket;
  const Breaker breaker(stop, break_socket(socket));
  const int on = 1;
  setsockopt(socket.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  set_patience(socket, kTransferPatience);
  TrustedSocket peer(socket, secret_, TrustedSocket::Side::server, "a peer");
  connection.stage = Stage::trusted;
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

int Route::streams_for(std::size_t bytes) const {
  // Below this, a stream's handshake costs more than it gains.
  constexpr std::size_t kLeastShare = 32 * kMiB;
  return static_cast<int>(std::clamp<std::size_t>(bytes / kLeastShare, 1, streams));
}

std::unique_ptr<PieceSource> open_remote_piece(const Endpoint& server, const Route& route,
                                               const PieceRequest& request,
                                               const std::stop_token& stop) {
  return std::make_unique<RemotePiece>(server, route, request,
                                       std::make_unique<Call>(server, route.secret, stop));
}

}  // namespace backstay::ckpt
