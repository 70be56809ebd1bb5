#pragma once

#include "kernels/expand.h"
#include "kernels/loops/arithmetic.h"
#include "kernels/loops/elementwise.h"

namespace bitfold::BITFOLD_SET {

/// The labels of line `line` of a unit, from byte `at` of it on.
template <int kBits>
BITFOLD_INLINE Bytes labels_in_line(const uint8_t* unit, int line, int64_t at) {
  using Words = uint16_t __attribute__((vector_size(kVectorBytes)));  // Bytes have no shift.
  Bytes labels{};
  int done = 0;
  BITFOLD_UNROLL
  for (int field = 8; field > 0; field /= 2) {
    if ((kBits & field) == 0) continue;
    const auto plane = load<Words>(unit + (done + line * field / 8) * kLabelLine + at);
    const int shift = line * field % 8 - done;
    const auto mask = static_cast<uint8_t>(((1 << field) - 1) << done);
    labels |= bits_as<Bytes>(shift >= 0 ? plane >> shift : plane << -shift) & mask;
    done += field;
  }
  return labels;
}

/// Writes the table's entry for each label, or with no table the label itself.
template <int kBits>
void expand_units(const uint8_t* labels, int64_t units, const uint8_t* table, uint8_t* bytes) {
  const auto write = [&](const auto& entry_of) BITFOLD_LAMBDA {
    for (int64_t unit = 0; unit < units;
         ++unit, labels += kBits * kLabelLine, bytes += kLabelUnit) {
      for (int64_t at = 0; at < kLabelLine; at += kVectorBytes) {
        Bytes lines[8];
        BITFOLD_UNROLL
        for (int line = 0; line < 8; ++line) lines[line] = labels_in_line<kBits>(labels, line, at);
        BITFOLD_UNROLL
        for (int line = 0; line < 8; ++line)
          store(bytes + line * kLabelLine + at, entry_of(lines[line]));
      }
    }
  };
  if (table == nullptr) {
    write([](Bytes label) { return label; });
  } else if constexpr (kBits <= 4) {
    write(
        [entries = load_short_table(table)](Bytes label) { return look_up_short(entries, label); });
  } else {
    write([table](Bytes label) { return look_up(table, label); });
  }
}

inline constexpr decltype(&expand_units<1>) kExpanders[] = {
    expand_units<1>, expand_units<2>, expand_units<3>, expand_units<4>,
    expand_units<5>, expand_units<6>, expand_units<7>, expand_units<8>};

inline void expand_labels(const ExpandCall& call, int64_t first_unit, int64_t units,
                          uint8_t* weights) {
  kExpanders[call.bits - 1](call.labels + first_unit * call.bits * kLabelLine, units,
                            static_cast<const uint8_t*>(call.table), weights);
}

BITFOLD_INLINE F32 from_halves(const uint8_t* from) {
  using Halves = uint16_t __attribute__((vector_size(2 * kLanes)));
  const U32 halves = __builtin_convertvector(load<Halves>(from), U32);
  const U32 fields = (halves & 0x7FFF) << 13;
  // Subnormal halves get a leading 1 that is then taken off, so that no subnormal float arises.
  const F32 normal = bits_as<F32>(fields + (112U << 23));
  const F32 tiny = bits_as<F32>(fields + (113U << 23)) - 0x1p-14F;
  const F32 finite = fields < (1U << 23) ? tiny : normal;
  const F32 magnitude = fields >= (31U << 23) ? bits_as<F32>(fields | (255U << 23)) : finite;
  return bits_as<F32>(bits_as<U32>(magnitude) | ((halves & 0x8000) << 16));
}

inline void expand_labels(const ExpandCall& call, int64_t first_unit, int64_t units,
                          float* weights) {
  const int64_t entries = int64_t{1} << call.bits;
  for (int64_t unit = first_unit; unit < first_unit + units; ++unit, weights += kLabelUnit) {
    const uint8_t* labels = call.labels + unit * call.bits * kLabelLine;
    const auto write = [&](const auto& lanes_at) BITFOLD_LAMBDA {
      for (int64_t i = 0; i < kLabelUnit; i += kLanes) store(weights + i, lanes_at(i));
    };
    if (call.bits == 16) {
      write([&](int64_t i) { return from_halves(labels + 2 * i); });
      continue;
    }
    alignas(64) uint8_t bytes[kLabelUnit];
    kExpanders[call.bits - 1](labels, 1, reinterpret_cast<const uint8_t*>(call.small_table), bytes);
    if (call.small_table != nullptr) {
      write([&](int64_t i) { return to_float((load_widened(bytes + i, kLanes) ^ 128) - 128); });
    } else {
      const auto* table = static_cast<const float*>(call.table);
      write([&](int64_t i) {
        return look_up_floats(table, entries, load_widened(bytes + i, kLanes));
      });
    }
  }
}

/// `Weight` is uint8_t for int8, whose arithmetic wraps alike.
template <class Weight>
void expand(const ExpandCall& call) {
  // A whole number of units at any width, and small enough to be in L1 for the second pass.
  constexpr int64_t kChunkSteps = 128;
  constexpr int kWidth = kVectorBytes / sizeof(Weight);
  const int64_t width = call.step_elements;
  const int64_t tap_groups = (call.tap_steps + call.group_steps - 1) / call.group_steps;
  for (int64_t first = 0; first < call.steps; first += kChunkSteps) {
    const int64_t end = min(first + kChunkSteps, call.steps);
    auto* weights = static_cast<Weight*>(call.panel) + first * width;
    expand_labels(call, first * width / kLabelUnit,
                  ((end - first) * width + kLabelUnit - 1) / kLabelUnit, weights);
    if (call.factors == nullptr) continue;
    for (int64_t step = first, count = 0; step < end; step += count, weights += count * width) {
      const int64_t in_tap = step % call.tap_steps;
      const int64_t group = step / call.tap_steps * tap_groups + in_tap / call.group_steps;
      count = min(min(end - step, call.tap_steps - in_tap),
                  call.group_steps - in_tap % call.group_steps);
      in_stretches<kWidth>(width, [&](int64_t i, int64_t lanes) BITFOLD_LAMBDA {
        const auto factor =
            load_elements(static_cast<const Weight*>(call.factors) + group * width + i, lanes);
        const auto* zeros = static_cast<const Weight*>(call.zeros);
        const auto zero =
            zeros != nullptr ? load_elements(zeros + group * width + i, lanes) : decltype(factor){};
        for (Weight* at = weights + i; at < weights + count * width; at += width) {
          store_elements(at, (load_elements(at, lanes) - zero) * factor, lanes);
        }
      });
    }
  }
}

}  // namespace bitfold::BITFOLD_SET
