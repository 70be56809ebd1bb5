#include "graph/links.h"
#include "graph/patch.h"
#include "passes/lower/codes.h"
#include "passes/lower/passes.h"
#include "passes/weight_nodes.h"

namespace bitfold {
namespace {

class ProductLowering {
 public:
  explicit ProductLowering(const Graph& graph) : graph_(graph), links_(graph), patch_(graph) {}

  Graph run() {
    for (const Node& node : graph_.nodes) {
      if (node.op == "MatMul") lower_matmul(node);
      if (node.op == "Gemm") lower_gemm(node);
    }
    return patch_.apply();
  }

 private:
  /// The shape of a constant matrix, however it is encoded; empty for any other value.
  Shape matrix_shape(const std::string& value) const {
    for (const int64_t axis : {0, 1}) {
      const std::optional<EncodedWeights> weights = read_weights(graph_, links_, value, axis);
      if (weights && weights->shape.size() == 2) return weights->shape;
    }
    return {};
  }

  bool is_matrix(const std::string& value) const { return !matrix_shape(value).empty(); }

  bool is_bias_of(const Node& product, const std::string& value) const {
    const Tensor* stored = stored_constant(graph_, links_, value);
    const size_t outputs_axis = product.get<int64_t>("transB", 0) != 0 ? 0 : 1;
    return stored != nullptr &&
           stored->shape() == Shape{matrix_shape(product.inputs[1])[outputs_axis]};
  }

  void lower_matmul(const Node& node) {
    Node linear{"bitfold.Linear", {node.inputs[0], node.inputs[1]}, node.outputs, {}, node.label()};
    const Node* transpose = links_.producer(node.inputs[1], "Transpose");
    if (transpose != nullptr && transpose->get<Shape>("perm", {1, 0}) == Shape{1, 0}) {
      linear.inputs[1] = transpose->inputs[0];
      linear.attributes["transB"] = int64_t{1};
    }
    if (!is_matrix(linear.inputs[1])) return;
    if (const Node* add = links_.sole_consumer(node.outputs[0], "Add")) {
      const std::string& other = other_operand(*add, node.outputs[0]);
      if (is_bias_of(linear, other)) {
        linear.inputs.push_back(other);
        linear.outputs = add->outputs;
        patch_.remove(*add);
      }
    }
    patch_.replace(node, std::move(linear));
  }

  /// Adds a node before `gemm`, and returns its output.
  std::string emit(const Node& gemm, std::string op, std::vector<std::string> inputs,
                   NameMap<Attribute> attributes = {}) {
    std::string output = patch_.fresh_name(gemm.outputs[0]);
    patch_.replace(
        gemm, {std::move(op), std::move(inputs), {output}, std::move(attributes), gemm.label()});
    return output;
  }

  void lower_gemm(const Node& node) {
    const auto oriented = [&](size_t input, std::string_view flag) {
      if (node.get<int64_t>(flag, 0) == 0) return node.inputs[input];
      return emit(node, "Transpose", {node.inputs[input]}, {{"perm", Shape{1, 0}}});
    };
    const auto scaled = [&](const std::string& value, std::string_view factor) {
      if (node.get<float>(factor, 1) == 1) return value;
      const Tensor scalar = Tensor::scalar(node.get<float>(factor));
      return emit(node, "Mul", {value, patch_.add_constant(factor, scalar)});
    };
    std::string addend = node.input(2);
    std::string result = oriented(0, "transA");
    if (is_matrix(node.inputs[1])) {
      std::vector<std::string> inputs{result, node.inputs[1]};
      if (is_bias_of(node, addend) && node.get<float>("alpha", 1) == 1 &&
          node.get<float>("beta", 1) == 1) {
        inputs.push_back(std::exchange(addend, ""));
      }
      result = emit(node, "bitfold.Linear", inputs, {{"transB", node.get<int64_t>("transB", 0)}});
    } else {
      result = emit(node, "MatMul", {result, oriented(1, "transB")});
    }
    result = scaled(result, "alpha");
    if (!addend.empty()) result = emit(node, "Add", {result, scaled(addend, "beta")});
    patch_.redirect(node.outputs[0], result);
  }

  const Graph& graph_;
  Links links_;
  Patch patch_;
};

}  // namespace

Graph lower_products(const Graph& graph) {
  return ProductLowering(graph).run();
}

}  // namespace bitfold
