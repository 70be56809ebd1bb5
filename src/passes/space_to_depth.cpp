// YOLO's Focus stacks every second pixel as channels, and convolves that. The same weights, in
// another order, make a window twice as large that strides twice as far over the image itself.
#include <algorithm>

#include "passes/rules.h"

namespace bitfold {
namespace {

/// Every `step`-th pixel of an image from `start` on, along y and x.
struct PixelGrid {
  std::string source;
  Shape start{0, 0};
  Shape step{1, 1};
};

/// Takes in the Slice that makes the grid's source, if that only thins out axes that are whole.
bool trace_thinning(const Rewrite& rewrite, PixelGrid& grid) {
  const Node* slice = rewrite.links.producer(grid.source, "Slice");
  if (slice == nullptr) return false;
  std::vector<Shape> lists;
  for (size_t input = 1; input <= 4; ++input) {
    const Tensor* list = rewrite.graph.constant(slice->input(input));
    if (list == nullptr) return false;
    lists.push_back(list->to_vector<int64_t>());
  }
  const Dims dims = rewrite.type(slice->inputs[0]).dims.value_or(Dims());
  PixelGrid traced = grid;
  for (size_t i = 0; i < lists[0].size(); ++i) {
    if (dims.size() != 4) return false;
    const int64_t axis = (lists[2][i] + 4) % 4 - 2;
    const Dim& size = dims[axis + 2];
    if (axis < 0 || traced.step[axis] != 1 || lists[0][i] < 0 || lists[0][i] >= lists[3][i] ||
        lists[1][i] < (size.is_number() ? size.value() : INT32_MAX)) {
      return false;
    }
    traced.start[axis] = lists[0][i];
    traced.step[axis] = lists[3][i];
  }
  traced.source = slice->inputs[0];
  grid = traced;
  return true;
}

/// The grids that a Concat stacks, in the order of their starts; empty unless they tile one image.
std::vector<std::pair<PixelGrid, int64_t>> stacked_grids(const Rewrite& rewrite,
                                                         const Node& concat) {
  std::vector<std::pair<PixelGrid, int64_t>> grids;
  for (const std::string& input : concat.inputs) {
    PixelGrid grid{input};
    while (trace_thinning(rewrite, grid)) {
    }
    grids.emplace_back(grid, std::ssize(grids));
  }
  std::ranges::sort(grids, {}, [](const auto& entry) { return entry.first.start; });
  const PixelGrid& first = grids[0].first;
  const int64_t count = std::ssize(grids);
  if (count < 2 || count % first.step[0] != 0 || count / first.step[0] != first.step[1]) return {};
  for (int64_t i = 0; i < count; ++i) {
    const PixelGrid& grid = grids[i].first;
    if (grid.source != first.source || grid.step != first.step ||
        grid.start != Shape{i / first.step[1], i % first.step[1]}) {
      return {};
    }
  }
  return grids;
}

}  // namespace

void fold_space_to_depth(Rewrite& rewrite, const Node& node) {
  if (node.op != "Conv" || !rewrite.type(node.outputs[0]).dims) return;
  const Node* concat = rewrite.links.producer(node.inputs[0], "Concat");
  const Tensor* weights = rewrite.float_constant(node.inputs[1]);
  if (concat == nullptr || concat->get<int64_t>("axis") != 1 || weights == nullptr ||
      weights->rank() != 4 || node.get<int64_t>("group", 1) != 1 ||
      !lists_only(node, "dilations", 1) ||
      node.get<std::string>("auto_pad", "NOTSET") != "NOTSET") {
    return;
  }
  const auto grids = stacked_grids(rewrite, *concat);
  if (grids.empty()) return;
  const Shape& step = grids[0].first.step;
  Shape parts;
  for (const auto& entry : grids) parts.push_back(entry.second);

  const Shape& shape = weights->shape();
  const int64_t channels = shape[1] / std::ssize(grids);
  Tensor spread = weights->reshaped({shape[0], std::ssize(grids), channels, shape[2], shape[3]});
  spread = compute("Gather", {spread, Tensor::of(step, parts)}, {{"axis", 1}});
  spread = compute("Transpose", {spread}, {{"perm", Shape{0, 3, 4, 1, 5, 2}}});

  const auto in_pixels = [&](Shape numbers) {
    for (size_t i = 0; i < numbers.size(); ++i) numbers[i] *= step[i % 2];
    return numbers;
  };
  Node conv = node;
  conv.inputs[0] = grids[0].first.source;
  conv.attributes = {{"strides", in_pixels(node.get<Shape>("strides", {1, 1}))},
                     {"pads", in_pixels(node.get<Shape>("pads", {0, 0, 0, 0}))}};
  rewrite.set_constant_input(
      conv, 1, spread.reshaped({shape[0], channels, shape[2] * step[0], shape[3] * step[1]}));
  rewrite.patch.replace(node, std::move(conv));
}

}  // namespace bitfold
