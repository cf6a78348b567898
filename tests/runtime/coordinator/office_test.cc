#include "runtime/coordinator/office.h"

#include <csignal>
#include <future>

#include "runtime/coordinator/office_doubt.h"
#include "runtime/coordinator/streams.h"
#include "tests/ckpt/fixtures.h"

namespace backstay::coordinator {
namespace {

TEST(Office, HasOneHolderWhoLearnsOfItsSuccessor) {
  ckpt::ScratchStore store;
  Office office(store);
  const Office::Lease vacant = office.look();
  ASSERT_TRUE(vacant.vacant());
  const Epoch first = office.take(vacant, {"127.0.0.1", 1}).value();
  EXPECT_FALSE(office.take(vacant, {"127.0.0.1", 2}));

  const Office::Lease held = office.look();
  EXPECT_EQ(held.holder.value().address.port, 1);
  office.renew(first);
  EXPECT_NE(office.look().renewal, held.renewal);

  const Epoch second = office.take(held, {"127.0.0.1", 2}).value();
  EXPECT_GT(second.base, first.base);
  EXPECT_FALSE(office.is_held_by(first));
  office.resign(second);
  EXPECT_TRUE(office.look().vacant());
  EXPECT_EQ(office.secret().pem(), office.secret().pem());
}

TEST(Streams, CarryOnlyAgentsThatHaveTheSecret) {
  std::signal(SIGPIPE, SIG_IGN);
  const ckpt::Secret secret(ckpt::Secret::generate());
  AgentStreams streams({"127.0.0.1", 0}, secret);
  auto agent = std::async([&, endpoint = streams.endpoint()] {
    EXPECT_FALSE(CoordinatorStream::open(endpoint, ckpt::Secret(ckpt::Secret::generate())));
    auto stream = CoordinatorStream::open(endpoint, secret);
    proto::Report report;
    report.mutable_stop()->set_reason("a member");
    stream->send(report);
    return stream;
  });
  EXPECT_EQ(streams.next(Seconds(60)).value().report.value().stop().reason(), "a member");
  agent.get().reset();
  EXPECT_FALSE(streams.next(Seconds(60)).value().report);
}

TEST(OfficeDoubt, AfterAPauseTheLeaseCountsAsLapsedUntilALaterLook) {
  const Instant now;
  OfficeDoubt doubt(Seconds(60));
  const ConfirmOffice before = doubt.demand(now);
  doubt.note_pause(now);
  doubt.on_confirmed(before.ticket);
  EXPECT_GE(doubt.age(now), kLeaseLapse);

  doubt.on_confirmed(doubt.poll(now).value().ticket);
  EXPECT_EQ(doubt.age(now), Seconds());
}

}  // namespace
}  // namespace backstay::coordinator
