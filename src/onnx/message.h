#pragma once

#include <protozero/pbf_reader.hpp>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "onnx/schema.h"

namespace bitfold::onnx {

/// Walks the fields of a protobuf message. protozero checks wire types only by assert, so each test
/// here matches the field's number and its wire type together; a field that no test takes is
/// skipped, as protobuf does with unknown ones. Broken bytes throw a protozero::exception.
template <class Field>
class Message {
 public:
  explicit Message(std::string_view bytes) : reader_(bytes.data(), bytes.size()) {}

  bool next() {
    if (is_unread_) reader_.skip();
    is_unread_ = reader_.next();
    return is_unread_;
  }

  /// Each of these stores the current field if it is `field`, and says whether it was.
  bool read(Field field, int64_t& value) {
    if (!take(field, Wire::varint)) return false;
    value = reader_.get_int64();
    return true;
  }
  bool read(Field field, float& value) {
    if (!take(field, Wire::fixed32)) return false;
    value = reader_.get_float();
    return true;
  }
  /// A string, or the bytes of a nested message.
  bool read(Field field, std::string_view& value) {
    if (!take(field, Wire::length_delimited)) return false;
    const protozero::data_view view = reader_.get_view();
    value = {view.data(), view.size()};
    return true;
  }
  bool read(Field field, std::string& value) {
    std::string_view view;
    if (!read(field, view)) return false;
    value = view;
    return true;
  }
  /// Appends to a repeated field, whether its numbers come packed or one by one.
  template <class T>
  bool read(Field field, std::vector<T>& values) {
    if constexpr (std::is_same_v<T, int64_t>) {
      if (take(field, Wire::length_delimited)) return append(reader_.get_packed_int64(), values);
    } else if constexpr (std::is_same_v<T, float>) {
      if (take(field, Wire::length_delimited)) return append(reader_.get_packed_float(), values);
    }
    T value{};
    if (!read(field, value)) return false;
    values.push_back(std::move(value));
    return true;
  }
  /// Appends the bytes of a repeated float or double, packed or not.
  bool read_fixed(Field field, std::vector<std::string_view>& pieces) {
    if (!take(field, Wire::fixed32) && !take(field, Wire::fixed64)) return read(field, pieces);
    const char* begin = reader_.data().data();
    reader_.skip();
    pieces.emplace_back(begin, reader_.data().data());
    return true;
  }

 private:
  using Wire = protozero::pbf_wire_type;

  bool take(Field field, Wire wire) {
    if (!is_unread_ || reader_.tag_and_type() != protozero::tag_and_type(field, wire)) return false;
    is_unread_ = false;
    return true;
  }

  template <class Range, class T>
  static bool append(const Range& range, std::vector<T>& values) {
    for (const T value : range) values.push_back(value);
    return true;
  }

  protozero::pbf_reader reader_;
  bool is_unread_ = false;
};

/// The key and the value of a StringStringEntryProto.
inline std::pair<std::string, std::string> read_entry(std::string_view bytes) {
  std::pair<std::string, std::string> entry;
  for (Message<EntryField> message(bytes); message.next();) {
    message.read(EntryField::kKey, entry.first);
    message.read(EntryField::kValue, entry.second);
  }
  return entry;
}

}  // namespace bitfold::onnx
