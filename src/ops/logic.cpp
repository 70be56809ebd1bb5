// Comparisons, operators on booleans and bits, and Where.
#include <array>
#include <cmath>

#include "ops/arguments.h"
#include "ops/broadcast.h"
#include "ops/families.h"
#include "ops/wide.h"

namespace bitfold {
namespace {

std::vector<ValueType> infer_comparison(const Site& site) {
  expect_type_of_first(site, 1);
  return {{DType::kBool, broadcast_dims(site.dims(0), site.dims(1))}};
}

PairRun comparing_run(const Binding& binding, Relation relation) {
  if (binding.dtype(0) == DType::kFloat32) {
    return [=, kernel = binding.kernels.planes.compare](Stream<void> a, Stream<void> b, void* y,
                                                        int64_t count) {
      kernel(relation, {static_cast<const float*>(a.data), a.repeated},
             {static_cast<const float*>(b.data), b.repeated}, static_cast<uint8_t*>(y), count);
    };
  }
  const bool if_equal = relation != Relation::kLess;
  const bool if_less = relation != Relation::kEqual;
  return visit_wide(binding.dtype(0), [&]<class T>(T) {
    return pair_run<T>(pair_types(binding),
                       [=](T a, T b) { return a == b ? if_equal : a < b && if_less; });
  });
}

template <Relation kRelation>
Step bind_comparison(const Binding& binding) {
  return pairwise_step(binding, comparing_run(binding, kRelation));
}

/// Greater is Less with its inputs exchanged.
template <Relation kRelation>
Step bind_opposite_comparison(const Binding& binding) {
  return pairwise_step(
      binding, [run = comparing_run(binding, kRelation)](Stream<void> a, Stream<void> b, void* y,
                                                         int64_t count) { run(b, a, y, count); });
}

/// Of And, BitwiseAnd and their kin.
std::vector<ValueType> infer_bits(const Site& site) {
  if (!site.node.op.starts_with("Bit")) expect_dtype(site, 0, DType::kBool);
  if (site.dtype(0) == DType::kFloat32) bad_input("it takes integers, not float32 values");
  if (site.node.op.ends_with("Not")) return {{site.dtype(0), site.dims(0)}};
  return {{site.dtype(0), infer_comparison(site)[0].dims}};
}

template <class Operation>
Step bind_boolean(const Binding& binding) {
  constexpr PairTypes kBytes{DType::kUint8, DType::kUint8, DType::kUint8};
  return pairwise_step(binding, pair_run<uint8_t>(kBytes, Operation()));
}

template <class Operation>
Step bind_bitwise(const Binding& binding) {
  return pairwise_step(binding, pair_run<int64_t>(pair_types(binding), Operation()));
}

Step bind_not(const Binding& binding) {
  const std::byte mask{static_cast<uint8_t>(binding.dtype(0) == DType::kBool ? 1 : 0xFF)};
  return {[mask, bytes = byte_count(binding.dtype(0), binding.shape(0))](const Call& call) {
    const auto* x = call.input<std::byte>(0);
    std::transform(x, x + bytes, call.output<std::byte>(),
                   [mask](std::byte b) { return b ^ mask; });
  }};
}

Step bind_bit_shift(const Binding& binding) {
  const auto& direction = binding.node.get<std::string>("direction");
  if (direction != "LEFT" && direction != "RIGHT") {
    bad_input("direction '{}' is neither LEFT nor RIGHT", direction);
  }
  const bool is_left = direction == "LEFT";
  const bool is_signed = wide_type(binding.dtype(0)) == DType::kInt64;
  return pairwise_step(
      binding, pair_run<uint64_t>(pair_types(binding), [=](uint64_t x, uint64_t n) {
        const uint64_t sign = is_signed && !is_left && x >> 63 != 0 ? ~uint64_t{0} : 0;
        if (n >= 64) return sign;
        return is_left ? x << n : ((x ^ sign) >> n) ^ sign;
      }));
}

std::vector<ValueType> infer_float_test(const Site& site) {
  return {{DType::kBool, site.dims(0)}};
}

Step bind_is_nan(const Binding& binding) {
  expect_float_first(binding);
  return each_element_step<float>(binding, [](float x) { return std::isnan(x); });
}

Step bind_is_infinite(const Binding& binding) {
  expect_float_first(binding);
  const bool negative = binding.node.get<int64_t>("detect_negative", 1) != 0;
  const bool positive = binding.node.get<int64_t>("detect_positive", 1) != 0;
  return each_element_step<float>(
      binding, [=](float x) { return std::isinf(x) && (x < 0 ? negative : positive); });
}

std::vector<ValueType> infer_where(const Site& site) {
  expect_dtype(site, 0, DType::kBool);
  expect_dtype(site, 2, site.dtype(1));
  return {
      {site.dtype(1), broadcast_dims(broadcast_dims(site.dims(0), site.dims(1)), site.dims(2))}};
}

/// `y = condition ? a : b` along one run; `y` may be `b`.
void select_run(const PlaneKernels& kernels, int bytes, Stream<uint8_t> condition,
                Stream<std::byte> a, Stream<std::byte> b, std::byte* y, int64_t count) {
  if (condition.repeated) {
    const Stream<std::byte> chosen = *condition.data != 0 ? a : b;
    if (chosen.repeated) return fill_elements(y, count, chosen.data, bytes);
    std::memmove(y, chosen.data, count * bytes);
  } else if (bytes == sizeof(float)) {
    kernels.select(condition.data, {reinterpret_cast<const float*>(a.data), a.repeated},
                   {reinterpret_cast<const float*>(b.data), b.repeated},
                   reinterpret_cast<float*>(y), count);
  } else {
    for (int64_t i = 0; i < count; ++i) {
      const Stream<std::byte> chosen = condition.data[i] != 0 ? a : b;
      std::memmove(y + i * bytes, chosen.data + (chosen.repeated ? 0 : i * bytes), bytes);
    }
  }
}

/// A loop follows two arrays. So the last input, unless it is one value or has the output's shape,
/// is first expanded into the output.
Step bind_where(const Binding& binding) {
  const Shape shape = binding.output_shape();
  const StridedLoop loop = broadcast_loop(binding.shape(0), binding.shape(1), shape);
  const StridedLoop expansion = expansion_loop(binding.shape(2), shape);
  const bool is_single = element_count(binding.shape(2)) == 1;
  const bool expands = !is_single && element_count(binding.shape(2)) != loop.size();
  const int bytes = addressable_bytes(binding.dtype(1));
  return {[=, kernels = &binding.kernels.planes](const Call& call) {
    auto* y = call.output<std::byte>();
    if (expands) copy_strided(expansion, bytes, call.inputs[2], y, call.pool);
    const std::byte* otherwise = expands ? y : call.input<std::byte>(2);
    loop.for_each(call.pool, [&](StridedLoop::Offsets at, int64_t index, int64_t count) {
      select_run(*kernels, bytes, {call.input<uint8_t>(0) + at.a, loop.inner().a_stride == 0},
                 {call.input<std::byte>(1) + at.b * bytes, loop.inner().b_stride == 0},
                 {otherwise + (is_single ? 0 : index * bytes), is_single}, y + index * bytes,
                 count);
    });
  }};
}

}  // namespace

std::span<const Operator> logic_operators() {
  static constexpr std::array kOperators{
      Operator{"Equal", infer_comparison, bind_comparison<Relation::kEqual>},
      Operator{"Less", infer_comparison, bind_comparison<Relation::kLess>},
      Operator{"LessOrEqual", infer_comparison, bind_comparison<Relation::kLessOrEqual>},
      Operator{"Greater", infer_comparison, bind_opposite_comparison<Relation::kLess>},
      Operator{"GreaterOrEqual", infer_comparison,
               bind_opposite_comparison<Relation::kLessOrEqual>},
      Operator{"And", infer_bits, bind_boolean<std::bit_and<uint8_t>>},
      Operator{"Or", infer_bits, bind_boolean<std::bit_or<uint8_t>>},
      Operator{"Xor", infer_bits, bind_boolean<std::bit_xor<uint8_t>>},
      Operator{"Not", infer_bits, bind_not},
      Operator{"BitwiseAnd", infer_bits, bind_bitwise<std::bit_and<int64_t>>},
      Operator{"BitwiseOr", infer_bits, bind_bitwise<std::bit_or<int64_t>>},
      Operator{"BitwiseXor", infer_bits, bind_bitwise<std::bit_xor<int64_t>>},
      Operator{"BitwiseNot", infer_bits, bind_not},
      Operator{"BitShift", infer_bits, bind_bit_shift},
      Operator{"IsNaN", infer_float_test, bind_is_nan},
      Operator{"IsInf", infer_float_test, bind_is_infinite},
      Operator{"Where", infer_where, bind_where},
  };
  return kOperators;
}

}  // namespace bitfold
