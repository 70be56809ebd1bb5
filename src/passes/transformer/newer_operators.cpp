// Each of these becomes the form that exporters wrote before it existed, which lower() fuses again.
#include <limits>

#include "ops/arguments.h"
#include "passes/transformer/emitter.h"
#include "passes/transformer/matching.h"
#include "passes/transformer/rules.h"

namespace bitfold {
namespace {

const Shape kSwapHeadsAndTokens{0, 2, 1, 3};

class AttentionSpeller {
 public:
  AttentionSpeller(Rewrite& rewrite, const Node& node)
      : rewrite_(rewrite), node_(node), f_(rewrite, node), q_(dims(0)) {}

  void spell() const {
    const std::string q = by_head(0, "q_num_heads");
    const std::string k = with_past(by_head(1, "kv_num_heads"), node_.input(4));
    const std::string v = with_past(by_head(2, "kv_num_heads"), node_.input(5));
    const std::string keys =
        f_("Transpose", {for_each_query_head(k)}, {{"perm", Shape{0, 1, 3, 2}}});
    // In the order of `qk_matmul_output_mode`.
    std::vector<std::string> stages{f_("Mul", {f_("MatMul", {q, keys}), scale(q)})};
    stages.push_back(capped(stages.back()));
    stages.push_back(masked(stages.back(), f_.size(q, 2), f_.size(k, 2)));
    const std::string shares = f_("Softmax", {stages.back()});
    stages.push_back(f_("Where", {f_("IsNaN", {shares}), f_.number(0), shares}));
    std::string y = f_("MatMul", {stages.back(), for_each_query_head(v)});
    if (q_.size() == 3) {
      y = f_("Reshape",
             {f_("Transpose", {y}, {{"perm", kSwapHeadsAndTokens}}), f_.list({0, 0, -1})});
    }
    const auto mode = node_.get<int64_t>("qk_matmul_output_mode", 0);
    if (mode < 0 || mode > 3) bad_input("'qk_matmul_output_mode' is {}, not 0 to 3", mode);
    f_.finish({y, k, v, stages[mode]});
  }

 private:
  Dims dims(size_t input) const { return *rewrite_.type(node_.input(input)).dims; }

  std::string by_head(size_t input, std::string_view heads) const {
    if (q_.size() == 4) return node_.input(input);
    const std::string shape = f_.list({0, 0, node_.get<int64_t>(heads), -1});
    return f_("Transpose", {f_("Reshape", {node_.input(input), shape})},
              {{"perm", kSwapHeadsAndTokens}});
  }

  std::string with_past(const std::string& value, const std::string& past) const {
    return past.empty() ? value : f_("Concat", {past, value}, {{"axis", 2}});
  }

  /// Repeats the heads that several query heads share.
  std::string for_each_query_head(const std::string& value) const {
    const Dim heads = q_.size() == 3 ? node_.get<int64_t>("q_num_heads") : q_[1];
    const Dim shared = q_.size() == 3 ? node_.get<int64_t>("kv_num_heads") : dims(1)[1];
    if (!conflict(heads, shared) || shared == 1) return value;
    constexpr int64_t kMostHeads = 1 << 16;
    if (shared == 0 || heads.value() % shared.value() != 0 || heads.value() > kMostHeads) {
      bad_input("{} query heads cannot share {} heads of keys", heads.text(), shared.text());
    }
    Shape sources = first_axes(heads.value());
    for (int64_t& source : sources) source /= heads.value() / shared.value();
    return f_("Gather", {value, f_.list(sources)}, {{"axis", 1}});
  }

  std::string scale(const std::string& q) const {
    if (node_.has("scale")) return f_.number(node_.get<float>("scale"));
    const auto to = static_cast<int64_t>(DType::kFloat32);
    return f_("Div", {f_.number(1), f_("Sqrt", {f_("Cast", {f_.size(q, 3)}, {{"to", to}})})});
  }

  std::string capped(const std::string& scores) const {
    const auto cap = node_.get<float>("softcap", 0);
    if (cap <= 0) return scores;
    return f_("Mul", {f_("Tanh", {f_("Div", {scores, f_.number(cap)})}), f_.number(cap)});
  }

  std::string hidden() const { return f_.number(-std::numeric_limits<float>::infinity()); }

  /// The mask as floats. Keys past its end are hidden.
  std::string given_bias(const std::string& keys) const {
    std::string mask = node_.input(3);
    if (rewrite_.type(mask).dtype == DType::kBool)
      mask = f_("Where", {mask, f_.number(0), hidden()});
    if (dims(3).empty() || dims(3).back() == total_keys()) return mask;
    const std::string missing = f_("Sub", {keys, f_.size(mask, -1)});
    return f_("Pad", {mask, f_("Mul", {missing, f_.list({0, 1})}), hidden(), f_.list({-1})});
  }

  Dim total_keys() const {
    const Dim own = dims(1)[q_.size() - 2];
    return node_.input(4).empty() ? own : own + dims(4)[2];
  }

  std::string masked(std::string scores, const std::string& queries,
                     const std::string& keys) const {
    if (!node_.input(3).empty()) scores = f_("Add", {scores, given_bias(keys)});
    const auto indices = [&](const std::string& count) {
      return f_("Range", {f_.integer(0), count, f_.integer(1)});
    };
    const auto allow = [&](const std::string& low, const std::string& high) {
      scores = f_("Where", {f_("LessOrEqual", {low, high}), scores, hidden()});
    };
    const std::string key = indices(keys);
    // Where each query stands among the keys.
    std::string place = f_("Unsqueeze", {indices(queries), f_.list({1})});
    if (!node_.input(4).empty()) place = f_("Add", {place, f_.size(node_.input(4), 2)});
    if (!node_.input(6).empty()) {
      const std::string real_keys = f_("Reshape", {node_.input(6), f_.list({-1, 1, 1, 1})});
      place = f_("Add", {place, f_("Sub", {real_keys, queries})});
      allow(f_("Add", {key, f_.integer(1)}), real_keys);
    }
    const auto behind = node_.get<int64_t>("left_window_size", -1);
    const int64_t ahead =
        node_.get<int64_t>("is_causal", 0) != 0 ? 0 : node_.get<int64_t>("right_window_size", -1);
    if (behind >= 0) allow(f_("Sub", {place, key}), f_.integer(behind));
    if (ahead >= 0) allow(f_("Sub", {key, place}), f_.integer(ahead));
    return scores;
  }

  Rewrite& rewrite_;
  const Node& node_;
  Emitter f_;
  Dims q_;
};

void spell_out_rotary_embedding(Rewrite& rewrite, const Node& node) {
  const Emitter f(rewrite, node);
  const bool has_heads = known_rank(rewrite, node.input(0)) == 4;
  const std::string x =
      has_heads ? node.input(0)
                : f("Reshape", {node.input(0), f.list({0, 0, node.get<int64_t>("num_heads"), -1})});
  const Dim pairs = rewrite.type(node.input(1)).dims->back();
  const auto stated = node.get<int64_t>("rotary_embedding_dim", 0);
  const Dim size =
      rewrite.type(node.input(0)).dims->back() / (has_heads ? 1 : node.get<int64_t>("num_heads"));
  const Dim half = pairs.is_number() ? pairs : (stated > 0 ? stated : size) / 2;
  if (!half.is_number()) bad_input("the size of its heads must be fixed");
  const int64_t turned = 2 * half.value();

  const auto table = [&](const std::string& cache) {
    const std::string rows = node.input(3).empty() ? cache : f("Gather", {cache, node.input(3)});
    return f("Unsqueeze", {rows, f.list({has_heads ? 1 : 2})});
  };
  const std::string cosines = table(node.input(1));
  const std::string sines = table(node.input(2));
  const bool interleaved = node.get<int64_t>("interleaved", 0) != 0;
  const std::string a = interleaved ? f.slice(x, 3, 0, turned, 2) : f.slice(x, 3, 0, turned / 2);
  const std::string b =
      interleaved ? f.slice(x, 3, 1, turned, 2) : f.slice(x, 3, turned / 2, turned);
  std::vector<std::string> parts{f("Sub", {f("Mul", {a, cosines}), f("Mul", {b, sines})}),
                                 f("Add", {f("Mul", {a, sines}), f("Mul", {b, cosines})})};
  if (interleaved) {
    for (std::string& part : parts) part = f("Unsqueeze", {part, f.list({4})});
    parts = {f("Reshape", {f("Concat", parts, {{"axis", 4}}), f.list({0, 0, 0, turned})})};
  }
  if (size != turned) parts.push_back(f.slice(x, 3, turned, INT64_MAX));
  const std::string y = f("Concat", parts, {{"axis", 3}});
  f.finish({has_heads ? y : f("Reshape", {y, f.list({0, 0, -1})})});
}

void spell_out_rms_norm(Rewrite& rewrite, const Node& node) {
  const Emitter f(rewrite, node);
  const std::string& x = node.input(0);
  const int64_t rank = known_rank(rewrite, x);
  Shape axes = first_axes(rank);
  axes.erase(axes.begin(), axes.begin() + resolve_axis(node.get<int64_t>("axis", -1), rank));
  const std::string squares = f("ReduceMean", {f("Mul", {x, x}), f.list(axes)});
  const std::string padded = f("Add", {squares, f.number(node.get<float>("epsilon", 1e-5F))});
  f.finish({f("Mul", {f("Div", {x, f("Sqrt", {padded})}), node.input(1)})});
}

}  // namespace

void spell_out_newer_operator(Rewrite& rewrite, const Node& node) {
  if (node.op != "Attention" && node.op != "RotaryEmbedding" && node.op != "RMSNormalization") {
    return;
  }
  if (known_rank(rewrite, node.outputs[0]) < 0) {
    bad_input("the ranks of its inputs are unknown; export the model with its input shapes");
  }
  if (node.op == "Attention") AttentionSpeller(rewrite, node).spell();
  if (node.op == "RotaryEmbedding") spell_out_rotary_embedding(rewrite, node);
  if (node.op == "RMSNormalization") spell_out_rms_norm(rewrite, node);
}

}  // namespace bitfold
