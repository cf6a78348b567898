#include "bench/coordinator/swarm.h"

#include <grpcpp/grpcpp.h>

#include <algorithm>
#include <deque>
#include <map>
#include <utility>

#include "base/error.h"
#include "bench/coordinator/mock_agent.h"
#include "proto/coordinator.grpc.pb.h"

namespace backstay::bench {
namespace {

constexpr Seconds kStepTime{1};
constexpr Seconds kHeartbeatPeriod{0.5};
constexpr Seconds kPatience{60};
// One thread plays every agent, so more handshakes at once would only make each one slower.
constexpr int kMostConnecting = 32;

// A completion queue's tag.
using Callback = std::function<void(bool ok)>;

struct Link {
  MockAgent agent;
  std::unique_ptr<proto::Coordinator::Stub> stub;
  grpc::ClientContext context;
  std::unique_ptr<grpc::ClientAsyncReaderWriter<proto::Report, proto::Command>> stream;
  Callback opened, read, written;
  proto::Command incoming;
  // The first is being written.
  std::deque<proto::Report> outgoing;
  bool open = false;

  void send(proto::Report report) {
    if (!open) {
      return;
    }
    outgoing.push_back(std::move(report));
    if (outgoing.size() == 1) {
      stream->Write(outgoing.front(), &written);
    }
  }

  void send(Reports reports) {
    for (proto::Report& report : reports) {
      send(std::move(report));
    }
  }

  void close() {
    open = false;
    context.TryCancel();
  }
};

std::shared_ptr<grpc::Channel> own_channel(const Endpoint& endpoint, const ckpt::Secret& secret) {
  grpc::ChannelArguments arguments;
  arguments.SetSslTargetNameOverride(ckpt::Secret::kName);
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  return grpc::CreateCustomChannel("ipv4:" + endpoint.text(),
                                   grpc::SslCredentials({secret.pem(), secret.pem(), secret.pem()}),
                                   arguments);
}

}  // namespace

class Swarm::Streams {
 public:
  ~Streams() {
    for (const auto& link : links) {
      link->close();
    }
    queue.Shutdown();
    void* tag = nullptr;
    bool ok = false;
    while (queue.Next(&tag, &ok)) {
    }
  }

  void connect(const MockAgent& agent, const std::shared_ptr<grpc::Channel>& channel) {
    Link& link = *links.emplace_back(new Link{agent, proto::Coordinator::NewStub(channel)});
    link.opened = [this, &link](bool ok) { on_opened(link, ok); };
    link.read = [this, &link](bool ok) { on_read(link, ok); };
    link.written = [&link](bool ok) {
      link.outgoing.pop_front();
      if (ok && !link.outgoing.empty()) {
        link.stream->Write(link.outgoing.front(), &link.written);
      }
    };
    link.stream = link.stub->AsyncAttend(&link.context, &queue, &link.opened);
    ++connecting;
  }

  // Sends what is due, and waits for one event.
  void turn() {
    for (const Instant time = now(); next_beat <= time;) {
      proto::Report report;
      report.mutable_heartbeat();
      links[beats++ % links.size()]->send(std::move(report));
      next_beat += kHeartbeatPeriod / links.size();
    }
    if (now() >= next_step) {
      next_step = std::max(next_step + kStepTime, now());
      for (const auto& link : links) {
        link->send(link->agent.complete_step());
      }
    }
    const auto wait = std::chrono::ceil<std::chrono::microseconds>(next_beat - now());
    void* tag = nullptr;
    bool ok = false;
    if (queue.AsyncNext(&tag, &ok, std::chrono::system_clock::now() + wait) ==
        grpc::CompletionQueue::GOT_EVENT) {
      (*static_cast<Callback*>(tag))(ok);
    }
  }

  grpc::CompletionQueue queue;
  std::vector<std::unique_ptr<Link>> links;
  std::map<proto::Command::CommandCase, std::int64_t> received;
  int connecting = 0;

 private:
  void on_opened(Link& link, bool ok) {
    if (!ok) {
      throw Error("a mock agent could not connect to the coordinator");
    }
    --connecting;
    link.open = true;
    link.send(link.agent.join());
    link.stream->Read(&link.incoming, &link.read);
  }

  void on_read(Link& link, bool ok) {
    if (!link.open) {
      return;
    }
    if (!ok || link.incoming.has_exit()) {
      throw Error("the coordinator dismissed a mock agent: {}",
                  ok ? link.incoming.exit().message() : "its stream ended");
    }
    ++received[link.incoming.command_case()];
    if (link.incoming.has_resume()) {
      next_step = now() + kStepTime;
    }
    link.send(link.agent.obey(link.incoming));
    link.stream->Read(&link.incoming, &link.read);
  }

  Instant next_step = now();
  Instant next_beat = now();
  std::size_t beats = 0;
};

Swarm::Swarm(const coordinator::JobSpec& spec, const Endpoint& coordinator,
             const ckpt::Secret& secret)
    : streams_(std::make_unique<Streams>()) {
  for (int number = 0; number < spec.nodes + spec.spares; ++number) {
    streams_->connect({spec, number}, own_channel(coordinator, secret));
    run_until([this] { return streams_->connecting < kMostConnecting; }, "a connection");
  }
  run_until([this] { return streams_->connecting == 0; }, "a connection");
}

Swarm::~Swarm() = default;

void Swarm::run_until(const std::function<bool()>& done, std::string_view what) {
  for (const Instant deadline = now() + kPatience; !done(); streams_->turn()) {
    if (now() > deadline) {
      throw Error("{} s passed without {}", kPatience.count(), what);
    }
  }
}

std::int64_t Swarm::received(proto::Command::CommandCase kind) const {
  return streams_->received[kind];
}

void Swarm::kill_a_rank(int agent) {
  Link& link = *streams_->links.at(agent);
  link.send(link.agent.lose_a_rank());
}

void Swarm::kill(int agent) {
  streams_->links.at(agent)->close();
}

}  // namespace backstay::bench
