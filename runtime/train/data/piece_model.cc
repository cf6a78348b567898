#include "runtime/train/data/piece_model.h"

#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>

#include "base/error.h"
#include "runtime/train/data/token_file.h"

namespace backstay::data {
namespace {

using protozero::pbf_reader;
using Wire = protozero::pbf_wire_type;

// The numbers that these are given are those of the fields in sentencepiece_model.proto.
bool is_number(const pbf_reader& fields, unsigned field) {
  return fields.tag() == field && fields.has_wire_type(Wire::varint);
}

bool is_bytes(const pbf_reader& fields, unsigned field) {
  return fields.tag() == field && fields.has_wire_type(Wire::length_delimited);
}

void read_piece(pbf_reader fields, PieceModel::Piece& piece) {
  while (fields.next()) {
    if (is_bytes(fields, 1)) {
      piece.text = fields.get_string();
    } else if (fields.tag() == 2 && fields.has_wire_type(Wire::fixed32)) {
      piece.score = fields.get_float();
    } else if (is_number(fields, 3)) {
      piece.type = static_cast<PieceModel::Piece::Type>(fields.get_enum());
    } else {
      fields.skip();
    }
  }
}

void read_trainer_spec(pbf_reader fields, PieceModel& model) {
  while (fields.next()) {
    if (is_number(fields, 3)) {
      model.kind = static_cast<PieceModel::Kind>(fields.get_enum());
    } else if (is_number(fields, 24)) {
      model.space_is_suffix = fields.get_uint64() != 0;
    } else if (is_number(fields, 35)) {
      model.falls_back_to_bytes = fields.get_uint64() != 0;
    } else {
      fields.skip();
    }
  }
}

void read_normalizer_spec(pbf_reader fields, PieceModel& model) {
  while (fields.next()) {
    if (is_bytes(fields, 2)) {
      model.rules = fields.get_string();
    } else if (is_number(fields, 3)) {
      model.adds_space = fields.get_uint64() != 0;
    } else if (is_number(fields, 4)) {
      model.removes_extra_spaces = fields.get_uint64() != 0;
    } else if (is_number(fields, 5)) {
      model.escapes_spaces = fields.get_uint64() != 0;
    } else {
      fields.skip();
    }
  }
}

PieceModel parse(std::string_view bytes) {
  PieceModel model;
  protozero::pbf_writer copy(model.without_normalizer);
  const auto copied = [&copy](pbf_reader& fields) {
    const unsigned field = fields.tag();
    const protozero::data_view message = fields.get_view();
    copy.add_message(field, message);
    return pbf_reader(message);
  };
  for (pbf_reader fields(bytes.data(), bytes.size()); fields.next();) {
    if (is_bytes(fields, 1)) {
      read_piece(copied(fields), model.pieces.emplace_back());
    } else if (is_bytes(fields, 2)) {
      read_trainer_spec(copied(fields), model);
    } else if (is_bytes(fields, 3)) {
      read_normalizer_spec(fields.get_message(), model);
    } else {
      fields.skip();
    }
  }
  {
    protozero::pbf_writer normalizer(copy, 3);
    for (const unsigned field : {3, 4, 5}) {
      normalizer.add_bool(field, false);
    }
  }
  return model;
}

}  // namespace

PieceModel read_piece_model(const std::string& path) try {
  PieceModel model = parse(text_of(map_file(path).bytes()));
  if (model.pieces.empty()) {
    throw InputError("{} is not a SentencePiece model: it has no pieces", path);
  }
  return model;
} catch (const protozero::exception&) {
  throw InputError("--tokenizer-model: {} is not a SentencePiece model", path);
} catch (const InputError& error) {
  throw InputError("--tokenizer-model: {}", error.what());
}

}  // namespace backstay::data
