// backstay-probe SOCKET DEVICE INDEX RANK RANKS ADDRESS BYTES: one rank of `backstay doctor`.

#include <algorithm>
#include <cmath>
#include <vector>

#include "base/log.h"
#include "kernels/backend.h"
#include "kernels/self_check.h"
#include "runtime/doctor/probe_protocol.h"

namespace backstay::doctor {
namespace {

using Kind = ProbeMessage::Kind;

constexpr int kArguments = 8;
constexpr int kRepeats = 3;

template <class Work>
Seconds best_time(Work work) {
  Seconds best = Seconds::max();
  for (int repeat = 0; repeat < kRepeats; ++repeat) {
    const Instant start = now();
    work();
    best = std::min(best, now() - start);
  }
  return best;
}

// Operations a second, on the smallest product that takes long enough to time.
double time_products(kernels::Device& device, kernels::Stream& stream, DType type) {
  constexpr std::int64_t kLongestSide = 8192;
  constexpr Seconds kLongEnough{0.01};
  for (std::int64_t side = 256;; side *= 2) {
    // Small numbers, in either type.
    const std::vector numbers(side * side * size_of(type), std::byte{0x3c});
    const auto in = device.allocate(numbers.size());
    const auto out = device.allocate(numbers.size());
    stream.upload(numbers, in->data());
    const Seconds time = best_time([&] {
      stream.run(kernels::Matmul{
          {in->data(), type}, {in->data(), type}, {out->data(), type}, side, side, side});
      stream.synchronize();
    });
    if (time >= kLongEnough || side == kLongestSide) {
      return 2 * std::pow(side, 3) / time.count();
    }
  }
}

// Bytes of the array a second. Its numbers are small and whole, so every sum is exact.
double time_all_reduce(kernels::Device& device, kernels::Stream& stream,
                       kernels::Communicator& peers, const kernels::Membership& self,
                       std::uint64_t bytes) {
  constexpr std::size_t kPeriod = 61;
  const auto shard = static_cast<std::int64_t>(divide_up(bytes / sizeof(float), self.ranks));
  std::vector<float> numbers(shard * self.ranks);
  for (std::size_t index = 0; index < numbers.size(); ++index) {
    numbers[index] = static_cast<float>(index % kPeriod + self.rank.value % 2);
  }
  const MutableBytes all = std::as_writable_bytes(std::span(numbers));
  const auto array = device.allocate(all.size());
  const auto all_reduce = [&] {
    peers.reduce_scatter(stream, {array->data(), DType::f32}, shard, {});
    peers.all_gather(stream, array->data(), shard * sizeof(float), {});
    peers.synchronize(stream);
  };
  stream.upload(all, array->data());
  all_reduce();
  stream.download(array->data(), all);
  stream.synchronize();
  const std::size_t odd_ranks = self.ranks / 2;
  for (std::size_t index = 0; index < numbers.size(); ++index) {
    if (const auto sum = static_cast<float>(index % kPeriod * self.ranks + odd_ranks);
        numbers[index] != sum) {
      throw Error("sum {} is {}, and should be {}", index, numbers[index], sum);
    }
  }
  return static_cast<double>(all.size()) / best_time(all_reduce).count();
}

void probe(const Fd& doctor, const std::vector<std::string>& arguments) {
  const kernels::Membership self{Rank(std::stoi(arguments[4])), std::stoi(arguments[5]),
                                 arguments[6]};
  const auto device = kernels::load_backend(arguments[2]).open(std::stoi(arguments[3]));
  const DType type = device->is_host() ? DType::f32 : DType::bf16;
  if (!device->is_host()) {
    kernels::self_check(*device, type);
  }
  const auto stream = device->create_stream(kernels::Urgency::normal);
  send(doctor, {Kind::rate, time_products(*device, *stream, type)});

  const auto peers = device->create_communicator(self);
  peers->connect([&](const std::string& card) {
    send(doctor, {Kind::card, 0, card});
    std::vector<std::string> cards(self.ranks);
    std::ranges::generate(cards, [&] { return receive(doctor).text; });
    return cards;
  });
  send(doctor,
       {Kind::rate, time_all_reduce(*device, *stream, *peers, self, std::stoull(arguments[7]))});
  // Other ranks may still need this one, so it stays until the doctor ends it.
  receive(doctor);
}

}  // namespace
}  // namespace backstay::doctor

int main(int argc, char** argv) try {
  using namespace backstay;
  if (argc != doctor::kArguments) {
    throw InputError("this program is started by `backstay doctor`; run that");
  }
  const Fd socket(std::stoi(argv[1]));
  try {
    doctor::probe(socket, {argv, argv + argc});
  } catch (const std::exception& error) {
    doctor::send(socket, {doctor::Kind::error, 0, error.what()});
  }
  return 0;
} catch (const std::exception& error) {
  backstay::log_error(error.what());
  return static_cast<int>(backstay::exit_status_of(error));
}
