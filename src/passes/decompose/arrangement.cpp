// Operators that move or mark elements.
#include <array>

#include "ops/arguments.h"
#include "passes/decompose/formula.h"

namespace bitfold {
namespace {

/// How many axes follow the node's `axis`.
int64_t axes_after(const Formula& f, int64_t rank) {
  return rank - 1 - resolve_axis(f.node.get<int64_t>("axis", -1), rank);
}

std::string spell_one_hot(Formula& f) {
  const int64_t trailing = axes_after(f, f.rank(0) + 1);
  const std::string depth = f.reshape(f.cast(f.input(1), DType::kInt64), {});
  const std::string given =
      f("Unsqueeze", {f.cast(f.input(0), DType::kInt64), f.list({-1 - trailing})});
  const std::string index =
      f("Where", {f("Less", {given, f.integer(0)}), f("Add", {given, depth}), given});
  const std::string is_hot = f("Equal", {index, f.positions(depth, trailing)});
  const Tensor* values = f.rewrite.graph.constant(f.input(2));
  if (values != nullptr && values->to_vector<double>() == std::vector<double>{0, 1}) {
    return f.cast(is_hot, values->dtype());
  }
  return f("Gather", {f.input(2), f.cast(is_hot, DType::kInt32)});
}

std::string spell_hardmax(Formula& f) {
  const int64_t trailing = axes_after(f, f.rank(0));
  const std::string best = f("ArgMax", {f.input(0)}, {{"axis", -1 - trailing}});
  return f.cast(f("Equal", {best, f.positions(f.size(f.input(0), -1 - trailing), trailing)}),
                DType::kFloat32);
}

std::string spell_eye(Formula& f) {
  const std::string& x = f.input(0);
  const std::string diagonal =
      f("Add", {f.positions(f.size(x, 0), 1), f.integer(f.node.get<int64_t>("k", 0))});
  const std::string eye = f("Equal", {diagonal, f.positions(f.size(x, 1))});
  return f.node.has("dtype") ? f.cast(eye, dtype_from_onnx(f.node.get<int64_t>("dtype")))
                             : f("CastLike", {eye, x});
}

std::string spell_compress(Formula& f) {
  const std::string kept = f("Squeeze", {f("NonZero", {f.input(1)}), f.list({0})});
  return f("Gather", {f.node.has("axis") ? f.input(0) : f.reshape(f.input(0), {-1}), kept},
           f.node.attributes);
}

std::string spell_scatter(Formula& f) {
  return f("ScatterElements", f.node.inputs, f.node.attributes);
}

/// Opset 21 has no mean, so it is a sum over a count. Integers round down.
std::string spell_scatter_mean(Formula& f) {
  if (f.node.get<std::string>("reduction", "") != "mean") return "";
  f.dims(0);  // Waits for the type.
  NameMap<Attribute> attributes = f.node.attributes;
  attributes["reduction"] = std::string("add");
  const std::string one = f("CastLike", {f.integer(1), f.input(0)});
  const auto ones = [&](size_t index) { return f("Expand", {one, f("Shape", {f.input(index)})}); };
  const std::string sum = f(f.node.op.c_str(), f.node.inputs, attributes);
  const std::string count = f(f.node.op.c_str(), {ones(0), f.input(1), ones(2)}, attributes);
  const bool is_float = f.rewrite.type(f.input(0)).dtype == DType::kFloat32;
  return f("Div", {is_float ? sum : f("Sub", {sum, f("Mod", {sum, count})}), count});
}

std::string spell_reverse_sequence(Formula& f) {
  const auto time_axis = f.node.get<int64_t>("time_axis", 0);
  if ((time_axis != 0 && time_axis != 1) || f.node.get<int64_t>("batch_axis", 1) != 1 - time_axis) {
    bad_input("'time_axis' and 'batch_axis' must be 0 and 1, in either order");
  }
  const std::string x = f.reshape(f.input(0), {0, 0, -1});
  const std::string times = f.positions(f.size(x, time_axis), 2 - time_axis);
  const std::string lengths =
      f.reshape(f.input(1), time_axis == 0 ? Shape{-1, 1} : Shape{-1, 1, 1});
  const std::string mirrored = f("Sub", {f("Sub", {lengths, f.integer(1)}), times});
  const std::string sources = f("Where", {f("Less", {times, lengths}), mirrored, times});
  const std::string y =
      f("GatherElements", {x, f("Expand", {sources, f("Shape", {x})})}, {{"axis", time_axis}});
  return f("Reshape", {y, f("Shape", {f.input(0)})});
}

/// The sizes of an image, and how DepthToSpace or SpaceToDepth cuts it into blocks.
struct PixelBlocks {
  explicit PixelBlocks(Formula& f)
      : batch(f.size(f.input(0), 0)),
        channels(f.size(f.input(0), 1)),
        height(f.size(f.input(0), 2)),
        width(f.size(f.input(0), 3)),
        side(f.list({f.node.get<int64_t>("blocksize")})),
        area(f("Mul", {side, side})) {
    const auto mode = f.node.get<std::string>("mode", "DCR");
    if (mode != "DCR" && mode != "CRD") bad_input("mode '{}' is neither DCR nor CRD", mode);
    if (f.node.get<int64_t>("blocksize") < 1) bad_input("'blocksize' must be positive");
    depth_first = mode == "CRD";
  }

  /// From the channels' three axes, height and width to [batch, depth, height, y, width, x].
  Shape order() const { return depth_first ? Shape{0, 1, 4, 2, 5, 3} : Shape{0, 3, 4, 1, 5, 2}; }

  std::string batch, channels, height, width, side, area;
  bool depth_first;
};

std::string spell_depth_to_space(Formula& f) {
  const PixelBlocks b(f);
  const std::string depth = f("Div", {b.channels, b.area});
  const std::string split =
      f.reshape_to(f.input(0), {b.batch, b.depth_first ? depth : b.side, b.side,
                                b.depth_first ? b.side : depth, b.height, b.width});
  return f.reshape_to(f.transpose(split, b.order()),
                      {b.batch, depth, f("Mul", {b.height, b.side}), f("Mul", {b.width, b.side})});
}

std::string spell_space_to_depth(Formula& f) {
  const PixelBlocks b(f);
  const std::string height = f("Div", {b.height, b.side});
  const std::string width = f("Div", {b.width, b.side});
  const std::string split =
      f.reshape_to(f.input(0), {b.batch, b.channels, height, b.side, width, b.side});
  return f.reshape_to(f.transpose(split, inverse_permutation(b.order())),
                      {b.batch, f("Mul", {b.channels, b.area}), height, width});
}

}  // namespace

std::span<const Decomposition> arrangement_formulas() {
  static constexpr auto kFormulas = std::to_array<Decomposition>({
      {"OneHot", spell_one_hot},
      {"Hardmax", spell_hardmax},
      {"EyeLike", spell_eye},
      {"Compress", spell_compress},
      {"Scatter", spell_scatter},
      {"ScatterElements", spell_scatter_mean},
      {"ScatterND", spell_scatter_mean},
      {"ReverseSequence", spell_reverse_sequence},
      {"DepthToSpace", spell_depth_to_space},
      {"SpaceToDepth", spell_space_to_depth},
  });
  return kFormulas;
}

}  // namespace bitfold
