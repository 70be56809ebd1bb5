#include "onnx/graph_reader.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "base/limits.h"
#include "graph/inner_form.h"
#include "onnx/functions.h"
#include "onnx/message.h"
#include "onnx/node_reader.h"

namespace bitfold::onnx {
namespace {

using Names = std::vector<std::string>;

/// A GraphProto or a FunctionProto, split into its parts.
struct Body {
  std::string name;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::vector<NamedTensor> constants;
  std::vector<StoredNode> nodes;
  /// Of a function's attributes.
  std::vector<StoredAttribute> defaults;
};

Body graph_body(std::string_view bytes, TensorReader& tensors) {
  Body body;
  std::unordered_set<std::string> constants;
  for (Message<GraphField> message(bytes); message.next();) {
    std::string_view part;
    if (message.read(GraphField::kNode, part)) {
      body.nodes.push_back(StoredNode::of(part));
    } else if (message.read(GraphField::kInitializer, part)) {
      const std::string& name = body.constants.emplace_back(tensors.read(part)).name;
      if (name.empty()) bad_input("an initializer has no name");
      if (!constants.insert(name).second) bad_input("initializer '{}' is defined twice", name);
    } else if (message.read(GraphField::kInput, part)) {
      body.inputs.push_back(read_port(part));
    } else if (message.read(GraphField::kOutput, part)) {
      body.outputs.push_back(read_port(part));
    } else if (message.read(GraphField::kSparseInitializer, part)) {
      bad_input("sparse initializers are not supported; export the model with dense weights");
    } else {
      message.read(GraphField::kName, body.name);
    }
  }
  if (body.outputs.empty()) bad_input("the graph has no outputs");
  std::erase_if(body.inputs, [&](const Port& port) { return constants.contains(port.name); });
  return body;
}

/// Its name is that of its operator, and then of its overload.
Body function_of(std::string_view bytes) {
  Body body;
  std::string_view domain;
  std::string_view overload;
  for (Message<FunctionField> message(bytes); message.next();) {
    std::string_view part;
    if (message.read(FunctionField::kNode, part)) body.nodes.push_back(StoredNode::of(part));
    if (message.read(FunctionField::kInput, part)) body.inputs.push_back({std::string(part)});
    if (message.read(FunctionField::kOutput, part)) body.outputs.push_back({std::string(part)});
    if (message.read(FunctionField::kDefault, part)) {
      body.defaults.push_back(StoredAttribute::of(part));
    }
    message.read(FunctionField::kName, body.name);
    message.read(FunctionField::kDomain, domain);
    message.read(FunctionField::kOverload, overload);
  }
  body.name = fmt::format("{}:{}", operator_name(domain, body.name), overload);
  return body;
}

/// What names mean within one graph, or within one call of a function.
struct Frame {
  /// An attribute, and the frame in which it was written.
  struct Argument {
    const StoredAttribute* attribute;
    const Frame* frame;
  };
  using Arguments = NameMap<Argument>;

  /// Null for the main graph and for functions, which see no outer values.
  const Frame* outer = nullptr;
  /// Of the innermost call.
  const Arguments* arguments = nullptr;
  std::string label_prefix;
  NameMap<std::string> values;

  std::optional<std::string> find(const std::string& name) const {
    if (name.empty()) return name;
    for (const Frame* frame = this; frame != nullptr; frame = frame->outer) {
      const auto found = frame->values.find(name);
      if (found != frame->values.end()) return found->second;
    }
    return std::nullopt;
  }
};

class GraphReader {
 public:
  GraphReader(std::span<const std::string_view> functions, TensorReader& tensors)
      : tensors_(tensors) {
    for (const std::string_view bytes : functions) {
      Body body = function_of(bytes);
      functions_.emplace(std::string(body.name), std::move(body));
    }
  }

  Graph read(std::string_view bytes) && {
    const Body body = graph_body(bytes, tensors_);
    graph_.name = body.name;
    graph_.inputs = body.inputs;
    graph_.outputs = body.outputs;
    Names inputs;
    for (const Port& input : body.inputs) names_.insert(inputs.emplace_back(input.name));
    add_body(body, {}, inputs);
    return std::move(graph_);
  }

 private:
  using Arguments = Frame::Arguments;

  std::string fresh(const std::string& stem) {
    constexpr size_t kLongestStem = 256;
    std::string name = stem.substr(0, nesting_ > 1 ? kLongestStem : stem.size());
    while (name.empty() || !names_.insert(name).second) name += fmt::format("_{}", serial_++);
    return name;
  }

  void count_bytes(size_t bytes) {
    if ((node_bytes_ += static_cast<int64_t>(bytes)) > kMostNodeBytes) {
      bad_input("the names and attributes of the nodes take more than {} bytes", kMostNodeBytes);
    }
  }

  void add(Node node) {
    if (std::ssize(graph_.nodes) == kMostNodes) {
      bad_input("the model has more than {} nodes", kMostNodes);
    }
    graph_.nodes.push_back(std::move(node));
  }

  std::string add(std::string op, Names inputs, NameMap<Attribute> attributes = {}) {
    std::string output = fresh("scan");
    add({std::move(op), std::move(inputs), {output}, std::move(attributes)});
    return output;
  }

  std::string constant(Tensor value) {
    return graph_.constants.emplace(fresh("scan"), std::move(value)).first->first;
  }

  /// Adds the nodes, and returns the names of the results.
  Names add_body(const Body& body, Frame frame, const Names& inputs) {
    if (nesting_++ > kMostNesting) {
      bad_input("subgraphs and functions nest more than {} deep", kMostNesting);
    }
    if ((work_ += 1 + std::ssize(body.constants) + std::ssize(body.inputs)) > 4 * kMostNodes) {
      bad_input("the model's functions expand to more than {} nodes", kMostNodes);
    }
    for (size_t i = 0; i < body.inputs.size(); ++i) {
      frame.values[body.inputs[i].name] = i < inputs.size() ? inputs[i] : "";
    }
    const auto declare = [&](const std::string& name) -> const std::string& {
      const auto [entry, is_new] = frame.values.try_emplace(name);
      if (!is_new) bad_input("value '{}' is defined twice", name);
      return entry->second = fresh(name);
    };
    for (const NamedTensor& one : body.constants) graph_.constants[declare(one.name)] = one.value;
    for (const StoredNode& stored : body.nodes) {
      for (const std::string& output : stored.node.outputs) {
        if (!output.empty()) declare(output);
      }
    }
    for (const StoredNode& stored : body.nodes) add_node(stored, frame);
    Names results;
    for (const Port& output : body.outputs) {
      results.push_back(frame.find(output.name).value_or(""));
      if (results.back().empty()) bad_input("nothing defines output '{}'", output.name);
    }
    --nesting_;
    return results;
  }

  void add_node(const StoredNode& stored, const Frame& frame) {
    Node node = stored.node;
    work_ += std::ssize(node.inputs) + std::ssize(node.outputs);
    count_bytes(node.name.size() + node.op.size());
    if (!node.name.empty()) node.name = frame.label_prefix + node.name;
    for (std::string& input : node.inputs) {
      const std::optional<std::string> value = frame.find(input);
      if (!value) bad_input("{} reads '{}', which nothing defines", node.description(), input);
      input = *value;
      count_bytes(input.size());
    }
    for (std::string& output : node.outputs) output = frame.find(output).value_or("");
    const Arguments arguments = arguments_of(stored, frame);
    with_context(node.description(), [&] {
      const auto function = functions_.find(fmt::format("{}:{}", node.op, stored.overload));
      if (function != functions_.end() && !function_body(node.op)) {
        return add_call(node, function->second, arguments);
      }
      for (const auto& [name, argument] : arguments) {
        const std::optional<Attribute>& value = value_of(*argument.attribute);
        if (!value) continue;
        const bool shared = std::holds_alternative<Tensor>(*value);
        count_bytes(name.size() + sizeof(Attribute) +
                    (shared ? 0 : argument.attribute->bytes.size() * sizeof(int64_t)));
        node.attributes[name] = *value;
      }
      if (node.op == "If") return add_if(node, arguments);
      if (node.op == "Loop") return add_loop(node, arguments);
      if (node.op == "Scan") return add_scan(node, arguments);
      add(node);
    });
  }

  static Arguments arguments_of(const StoredNode& stored, const Frame& frame) {
    Arguments arguments;
    for (const StoredAttribute& attribute : stored.attributes) {
      if (attribute.reference.empty()) {
        arguments[attribute.name] = {&attribute, &frame};
      } else if (frame.arguments != nullptr && frame.arguments->contains(attribute.reference)) {
        arguments[attribute.name] = frame.arguments->at(attribute.reference);
      }
    }
    return arguments;
  }

  /// Each is read once, so that the calls of a function share its tensors.
  const std::optional<Attribute>& value_of(const StoredAttribute& attribute) {
    const auto [entry, is_new] = attributes_.try_emplace(attribute.bytes.data());
    if (is_new) entry->second = attribute.value(tensors_);
    return entry->second;
  }

  const Body& subgraph(const Arguments& arguments, std::string_view name) {
    const auto found = arguments.find(name);
    const std::optional<std::string_view> bytes =
        found != arguments.end() ? found->second.attribute->graph : std::nullopt;
    if (!bytes) bad_input("its graph '{}' is missing", name);
    const auto [entry, is_new] = subgraphs_.try_emplace(bytes->data());
    if (is_new) entry->second = graph_body(*bytes, tensors_);
    return entry->second;
  }

  Names add_subgraph(const Arguments& arguments, const std::string& name, const Names& inputs,
                     size_t outputs) {
    const Body& body = subgraph(arguments, name);
    if (body.inputs.size() != inputs.size() || body.outputs.size() != outputs) {
      bad_input("its graph '{}' has {} inputs and {} outputs, not {} and {}", name,
                body.inputs.size(), body.outputs.size(), inputs.size(), outputs);
    }
    const Frame& outer = *arguments.at(name).frame;
    ++depth_;
    Names results = add_body(body, {&outer, outer.arguments, outer.label_prefix}, inputs);
    --depth_;
    return results;
  }

  void add_call(const Node& call, const Body& function, Arguments arguments) {
    constexpr size_t kLongestPrefix = 256;
    if (call.inputs.size() > function.inputs.size() ||
        call.outputs.size() > function.outputs.size()) {
      bad_input("it has more inputs or outputs than its function");
    }
    const Frame nothing;
    for (const StoredAttribute& fallback : function.defaults) {
      arguments.emplace(fallback.name, Frame::Argument{&fallback, &nothing});
    }
    const std::string prefix = call.label().substr(0, kLongestPrefix) + "/";
    const Names results = add_body(function, {nullptr, &arguments, prefix}, call.inputs);
    for (size_t i = 0; i < call.outputs.size(); ++i) {
      if (!call.outputs[i].empty()) add({"Identity", {results[i]}, {call.outputs[i]}});
    }
  }

  /// `count` names, which start with those that are given.
  Names named(Names names, size_t count) {
    names.resize(count);
    for (std::string& name : names) {
      if (name.empty()) name = fresh("unnamed");
    }
    return names;
  }

  void add_if(const Node& node, const Arguments& arguments) {
    if (node.inputs.size() != 1 || node.inputs[0].empty()) bad_input("it needs one condition");
    const size_t count = node.outputs.size();
    Node joined{std::string(kIfOp), node.inputs, named(node.outputs, count), {}, node.name};
    joined.attributes.emplace(kDepthAttribute, depth_);
    for (const char* branch : {"then_branch", "else_branch"}) {
      std::ranges::copy(add_subgraph(arguments, branch, {}, count),
                        std::back_inserter(joined.inputs));
    }
    add(std::move(joined));
  }

  /// `make_body` maps the outputs of the loop's start to the condition, the next values and the
  /// slices. Returns the loop's outputs.
  template <class MakeBody>
  Names add_iterations(const Node& loop, const MakeBody& make_body) {
    const size_t carried = loop.inputs.size() - 2;
    if (loop.outputs.size() < carried) bad_input("it has fewer outputs than values to carry");
    const Names variables = named({}, loop.inputs.size());
    add({std::string(kLoopStartOp), loop.inputs, variables, {}, loop.label()});
    Node end{std::string(kLoopEndOp),
             make_body(variables),
             named(loop.outputs, loop.outputs.size()),
             {},
             loop.label()};
    end.inputs.insert(end.inputs.begin(), variables[0]);
    end.attributes.emplace("carried", static_cast<int64_t>(carried));
    end.attributes.emplace(kDepthAttribute, depth_);
    add(end);
    return end.outputs;
  }

  void add_loop(Node node, const Arguments& arguments) {
    node.inputs.resize(std::max<size_t>(node.inputs.size(), 2));
    if (std::count(node.inputs.begin() + 2, node.inputs.end(), "") > 0) {
      bad_input("a value that it carries has no start");
    }
    add_iterations(node, [&](const Names& variables) {
      return add_subgraph(arguments, "body", variables, 1 + node.outputs.size());
    });
  }

  /// The entry of a list attribute for one scanned value; 0 if there is none.
  static int64_t scan_setting(const Node& scan, std::string_view attribute, size_t index) {
    const auto list = scan.get<Shape>(attribute, {});
    return index < list.size() ? list[index] : 0;
  }

  /// As a loop that gathers a slice of each input.
  void add_scan(const Node& scan, const Arguments& arguments) {
    const auto scanned = scan.get<int64_t>("num_scan_inputs");
    if (scanned < 1 || scanned > std::ssize(scan.inputs) ||
        std::ranges::count(scan.inputs, "") > 0) {
      bad_input("its inputs do not fit 'num_scan_inputs', or it is of opset 8");
    }
    const size_t carried = scan.inputs.size() - scanned;
    const std::string axis = constant(Tensor::scalar(scan_setting(scan, "scan_input_axes", 0)));
    const std::string length = add("Gather", {add("Shape", {scan.inputs[carried]}), axis});
    Node loop{scan.op, {length, ""}, scan.outputs, {}, scan.label()};
    loop.inputs.insert(loop.inputs.end(), scan.inputs.begin(), scan.inputs.end() - scanned);
    for (size_t i = carried; i < loop.outputs.size(); ++i) loop.outputs[i].clear();

    const Names stacked = add_iterations(loop, [&](const Names& variables) {
      Names inputs(variables.begin() + 2, variables.end());
      for (int64_t i = 0; i < scanned; ++i) {
        std::string index = variables[0];
        if (scan_setting(scan, "scan_input_directions", i) != 0) {
          index = add("Sub", {constant(Tensor::scalar<int64_t>(-1)), index});
        }
        inputs.push_back(add("Gather", {scan.inputs[carried + i], index},
                             {{"axis", scan_setting(scan, "scan_input_axes", i)}}));
      }
      Names results = add_subgraph(arguments, "body", inputs, scan.outputs.size());
      results.insert(results.begin(), variables[1]);
      return results;
    });
    for (size_t i = carried; i < stacked.size(); ++i) {
      if (scan.outputs[i].empty()) continue;
      const Port& slice = subgraph(arguments, "body").outputs[i];
      add({"Identity", {arranged(scan, i - carried, stacked[i], slice)}, {scan.outputs[i]}});
    }
  }

  /// Slices that were stacked along axis 0, in the order and along the axis that a Scan asks for.
  std::string arranged(const Node& scan, size_t index, std::string value, const Port& slice) {
    if (scan_setting(scan, "scan_output_directions", index) != 0) {
      const std::string back = constant(Tensor::vector(Shape{-1}));
      value = add("Slice", {value, back, constant(Tensor::vector(Shape{INT64_MIN})),
                            constant(Tensor::vector(Shape{0})), back});
    }
    int64_t axis = scan_setting(scan, "scan_output_axes", index);
    if (axis == 0) return value;
    const int64_t rank = slice.type.dims ? std::ssize(*slice.type.dims) + 1 : 0;
    if (axis < 0) axis += rank;
    if (axis < 0 || axis >= rank) {
      bad_input("'scan_output_axes' does not fit the declared shape of '{}'", slice.name);
    }
    Shape perm;
    for (int64_t i = 0; i < rank; ++i) perm.push_back(i < axis ? i + 1 : i == axis ? 0 : i);
    return add("Transpose", {value}, {{"perm", perm}});
  }

  TensorReader& tensors_;
  NameMap<Body> functions_;
  /// Both by where they lie in the file.
  std::unordered_map<const char*, Body> subgraphs_;
  std::unordered_map<const char*, std::optional<Attribute>> attributes_;
  Graph graph_;
  std::unordered_set<std::string> names_;
  int64_t serial_ = 0;
  /// Of bodies of any kind, and of subgraphs alone.
  int nesting_ = 0;
  int64_t depth_ = 0;
  /// Names handled so far: a function can expand endlessly without adding nodes.
  int64_t work_ = 0;
  int64_t node_bytes_ = 0;
};

}  // namespace

Graph read_graph(std::string_view bytes, std::span<const std::string_view> functions,
                 TensorReader& tensors) {
  return GraphReader(functions, tensors).read(bytes);
}

}  // namespace bitfold::onnx
