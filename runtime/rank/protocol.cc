#include "runtime/rank/protocol.h"

#include <type_traits>

#include "runtime/rank/layout_json.h"

namespace backstay::rank {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Placement, rank, ranks, local_rank, address)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Assign, placement)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Amendment, after, skipped, lr)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Resume, generation, step, slot, stride, pauses, review,
                                   amendments)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Afflict, affliction)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Enter, phase)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Stack, text)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Rejection, corruption, step, culprit, reason)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Pace, stride, next_review)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Role, piece, group)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Exchanged, values)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Park, layout, role)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Offer, value)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(StepDone, step, seconds, snapshot_seconds, loss, kept, settled,
                                   compute_seconds, phases, values)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Finish, step)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Failure, message, status)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Dismiss, message, status)

namespace {

using nlohmann::json;

template <std::size_t kIndex = 0>
Message decode_body(std::size_t index, const json& body) {
  if constexpr (kIndex == std::variant_size_v<Message>) {
    throw Error("a rank and its agent are of different versions: message {} is unknown", index);
  } else {
    using Body = std::variant_alternative_t<kIndex, Message>;
    if (index != kIndex) {
      return decode_body<kIndex + 1>(index, body);
    }
    if constexpr (std::is_empty_v<Body>) {
      return Body{};
    } else {
      return body.get<Body>();
    }
  }
}

}  // namespace

std::string encode(const Message& message) {
  json pair = json::array({message.index(), nullptr});
  std::visit(
      [&]<class Body>(const Body& body) {
        if constexpr (!std::is_empty_v<Body>) {
          pair[1] = body;
        }
      },
      message);
  return to_msgpack(pair);
}

Message decode(std::string_view bytes) {
  const json pair = json::from_msgpack(bytes);
  return decode_body(pair.at(0).get<std::size_t>(), pair.at(1));
}

}  // namespace backstay::rank
