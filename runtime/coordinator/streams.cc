#include "runtime/coordinator/streams.h"

#include <grpc/support/log.h>
#include <grpcpp/alarm.h>
#include <grpcpp/grpcpp.h>

#include <atomic>
#include <cstdlib>
#include <deque>
#include <map>
#include <mutex>
#include <utility>

#include "base/error.h"
#include "base/worker.h"
#include "proto/coordinator.grpc.pb.h"

namespace backstay::coordinator {
namespace {

constexpr int kLargestMessage = 256 * kMiB;
constexpr Seconds kConnectPatience{2};
// By default, gRPC keeps a stranger's idle connection for two minutes.
constexpr int kHandshakeMilliseconds = 5000;

gpr_timespec deadline_in(Seconds time) {
  return gpr_time_add(
      gpr_now(GPR_CLOCK_MONOTONIC),
      gpr_time_from_micros(static_cast<std::int64_t>(time.count() * 1e6), GPR_TIMESPAN));
}

// gRPC logs each broken connection as an error. Here they are expected, and reported as faults.
void start_grpc() {
  static std::once_flag once;
  std::call_once(once, [] {
    if (std::getenv("GRPC_VERBOSITY") == nullptr) {
      gpr_set_log_function([](gpr_log_func_args*) {});
    }
    // Never shut down, so that a failover doesn't pay for starting it again.
    grpc_init();
  });
}

enum class Operation : std::uintptr_t { accept, read, write, wake };

void* tag_of(AgentId agent, Operation operation) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): gRPC never follows a tag.
  return reinterpret_cast<void*>(agent.value * 4 + static_cast<std::uintptr_t>(operation));
}

struct ServerStream {
  grpc::ServerContext context;
  grpc::ServerAsyncReaderWriter<proto::Command, proto::Report> call{&context};
  proto::Report incoming;
  // The first is being written.
  std::deque<proto::Command> outgoing;
  bool reading = true;
};

}  // namespace

class AgentStreams::Server {
 public:
  Server(Endpoint where, const ckpt::Secret& secret) : endpoint(std::move(where)) {
    // Each agent takes a descriptor, and so does each stranger until its handshake times out.
    allow_many_sockets();
    start_grpc();
    grpc::SslServerCredentialsOptions tls(
        GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY);
    tls.pem_root_certs = secret.pem();
    tls.pem_key_cert_pairs.push_back({secret.pem(), secret.pem()});
    grpc::ServerBuilder builder;
    const std::string address = endpoint.text();
    builder.AddListeningPort(address, grpc::SslServerCredentials(tls), &endpoint.port);
    // Otherwise two coordinators could share one port.
    builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
    builder.AddChannelArgument(GRPC_ARG_SERVER_HANDSHAKE_TIMEOUT_MS, kHandshakeMilliseconds);
    builder.SetMaxReceiveMessageSize(kLargestMessage);
    builder.RegisterService(&service);
    queue = builder.AddCompletionQueue();
    server = builder.BuildAndStart();
    if (!server) {
      throw Error("cannot listen on {}", address);
    }
    accept();
  }

  ~Server() {
    server->Shutdown(deadline_in({}));
    alarm.Cancel();
    queue->Shutdown();
    void* tag = nullptr;
    bool ok = false;
    while (queue->Next(&tag, &ok)) {
    }
  }

  void accept() {
    last_id = last_id + 1;
    ServerStream& stream = streams[last_id];
    service.RequestAttend(&stream.context, &stream.call, queue.get(), queue.get(),
                          tag_of(last_id, Operation::accept));
  }

  std::optional<Received> complete(AgentId agent, Operation operation, bool ok) {
    ServerStream& stream = streams.at(agent);
    std::optional<Received> received;
    if (operation == Operation::write) {
      stream.outgoing.pop_front();
      if (!ok || !stream.reading) {
        stream.outgoing.clear();
      } else if (!stream.outgoing.empty()) {
        stream.call.Write(stream.outgoing.front(), tag_of(agent, Operation::write));
      }
    } else {
      if (operation == Operation::accept) {
        accept();
      } else {
        received = {agent, ok ? std::optional(std::move(stream.incoming)) : std::nullopt};
      }
      stream.reading = ok;
      if (ok) {
        stream.call.Read(&stream.incoming, tag_of(agent, Operation::read));
      }
    }
    if (!stream.reading && stream.outgoing.empty()) {
      streams.erase(agent);
    }
    return received;
  }

  Endpoint endpoint;
  proto::Coordinator::AsyncService service;
  std::unique_ptr<grpc::ServerCompletionQueue> queue;
  std::unique_ptr<grpc::Server> server;
  // The last is waiting for an agent.
  std::map<AgentId, ServerStream> streams;
  AgentId last_id;
  grpc::Alarm alarm;
  std::atomic<bool> alarm_set = false;
};

AgentStreams::AgentStreams(const Endpoint& endpoint, const ckpt::Secret& secret)
    : server_(std::make_unique<Server>(endpoint, secret)) {}

AgentStreams::~AgentStreams() = default;

const Endpoint& AgentStreams::endpoint() const {
  return server_->endpoint;
}

std::size_t AgentStreams::size() const {
  return server_->streams.size() - 1;
}

std::optional<AgentStreams::Received> AgentStreams::next(Seconds patience) {
  const gpr_timespec deadline = deadline_in(patience);
  void* tag = nullptr;
  bool ok = false;
  while (server_->queue->AsyncNext(&tag, &ok, deadline) == grpc::CompletionQueue::GOT_EVENT) {
    const auto number = reinterpret_cast<std::uintptr_t>(tag);
    const auto operation = static_cast<Operation>(number % 4);
    if (operation == Operation::wake) {
      server_->alarm_set = false;
      break;
    }
    if (auto received = server_->complete(AgentId(number / 4), operation, ok)) {
      return received;
    }
  }
  return std::nullopt;
}

void AgentStreams::send(AgentId agent, const proto::Command& command) {
  const auto found = server_->streams.find(agent);
  if (found == server_->streams.end() || !found->second.reading) {
    return;
  }
  ServerStream& stream = found->second;
  stream.outgoing.push_back(command);
  if (stream.outgoing.size() == 1) {
    stream.call.Write(stream.outgoing.front(), tag_of(agent, Operation::write));
  }
}

void AgentStreams::disconnect(AgentId agent) {
  if (const auto found = server_->streams.find(agent); found != server_->streams.end()) {
    found->second.context.TryCancel();
  }
}

void AgentStreams::disconnect_all() {
  for (auto& [agent, stream] : server_->streams) {
    if (agent != server_->last_id) {
      stream.context.TryCancel();
    }
  }
}

void AgentStreams::wake() {
  if (!server_->alarm_set.exchange(true)) {
    server_->alarm.Set(server_->queue.get(), gpr_inf_past(GPR_CLOCK_MONOTONIC),
                       tag_of(AgentId(), Operation::wake));
  }
}

struct CoordinatorStream::Call {
  std::unique_ptr<proto::Coordinator::Stub> stub;
  grpc::ClientContext context;
  std::unique_ptr<grpc::ClientReaderWriter<proto::Report, proto::Command>> stream;
  Worker writer;
};

std::unique_ptr<CoordinatorStream> CoordinatorStream::open(const Endpoint& endpoint,
                                                           const ckpt::Secret& secret) {
  start_grpc();
  grpc::ChannelArguments arguments;
  arguments.SetSslTargetNameOverride(ckpt::Secret::kName);
  arguments.SetMaxReceiveMessageSize(kLargestMessage);
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  // A connection of its own, with no memory of earlier failures.
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  const auto channel = grpc::CreateCustomChannel(
      (endpoint.text().starts_with('[') ? "ipv6:" : "ipv4:") + endpoint.text(),
      grpc::SslCredentials({secret.pem(), secret.pem(), secret.pem()}), arguments);
  const gpr_timespec deadline = deadline_in(kConnectPatience);
  for (auto state = channel->GetState(true); state != GRPC_CHANNEL_READY;
       state = channel->GetState(true)) {
    if (state == GRPC_CHANNEL_TRANSIENT_FAILURE || !channel->WaitForStateChange(state, deadline)) {
      return nullptr;
    }
  }
  auto call = std::make_unique<Call>();
  call->stub = proto::Coordinator::NewStub(channel);
  call->stream = call->stub->Attend(&call->context);
  return std::unique_ptr<CoordinatorStream>(new CoordinatorStream(std::move(call)));
}

CoordinatorStream::CoordinatorStream(std::unique_ptr<Call> call) : call_(std::move(call)) {}

CoordinatorStream::~CoordinatorStream() {
  cancel();
}

std::optional<proto::Command> CoordinatorStream::receive() {
  proto::Command command;
  return call_->stream->Read(&command) ? std::optional(std::move(command)) : std::nullopt;
}

void CoordinatorStream::send(proto::Report report) {
  call_->writer.post(
      [stream = call_->stream.get(), report = std::move(report)] { stream->Write(report); });
}

void CoordinatorStream::cancel() {
  call_->context.TryCancel();
}

}  // namespace backstay::coordinator
