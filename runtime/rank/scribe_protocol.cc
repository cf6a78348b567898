#include "runtime/rank/scribe_protocol.h"

#include "runtime/rank/layout_json.h"

namespace backstay::rank {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Errand, kind, path, step, piece, pieces, layout)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Answer, status, error, step, tensors)

std::string encode(const Errand& errand) {
  return to_msgpack(errand);
}

std::string encode(const Answer& answer) {
  return to_msgpack(answer);
}

Errand decode_errand(std::string_view bytes) {
  return nlohmann::json::from_msgpack(bytes).get<Errand>();
}

Answer decode_answer(std::string_view bytes) {
  return nlohmann::json::from_msgpack(bytes).get<Answer>();
}

}  // namespace backstay::rank
