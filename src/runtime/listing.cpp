#include "runtime/listing.h"

#include <string_view>
#include <unordered_map>

#include "graph/inner_form.h"
#include "graph/scopes.h"

namespace bitfold {
namespace {

class Lister {
 public:
  Lister(const Graph& graph, Listing& listing) : graph_(graph), scopes_(graph), listing_(listing) {}

  void run() {
    for (const Port& input : graph_.inputs) slot_of(input.name);
    add_scope(Scopes::kMain);
    for (const Port& output : graph_.outputs) listing_.outputs.push_back(read(output.name));
  }

 private:
  using enum Instruction::Kind;

  size_t slot_of(const std::string& value) {
    if (value.empty()) return kNoSlot;
    const auto [entry, is_new] = slots_.emplace(value, slots_.size());
    if (is_new) {
      listing_.constants.push_back(graph_.constant(value));
      listing_.last_reads.push_back(0);
    }
    return entry->second;
  }

  size_t read(const std::string& value) {
    const size_t slot = slot_of(value);
    if (slot != kNoSlot) listing_.last_reads[slot] = listing_.instructions.size();
    return slot;
  }

  /// Returns its place.
  size_t add(Instruction::Kind kind, size_t index) {
    const Node& node = graph_.nodes[index];
    Instruction instruction{kind, index};
    if (kind == kThen || kind == kElse) {
      instruction.inputs = {read(node.inputs[0])};
    } else {
      for (const std::string& input : node.inputs) instruction.inputs.push_back(read(input));
      for (const std::string& output : node.outputs) instruction.outputs.push_back(slot_of(output));
    }
    listing_.instructions.push_back(std::move(instruction));
    return listing_.instructions.size() - 1;
  }

  void add_scope(size_t scope) {
    std::vector<Instruction>& all = listing_.instructions;
    for (const size_t index : scopes_.nodes(scope)) {
      const std::string& op = graph_.nodes[index].op;
      if (op == kIfOp) {
        for (const Instruction::Kind side : {kThen, kElse}) {
          const size_t opening = add(side, index);
          add_scope(scopes_.first_scope_of(index) + (side == kThen ? 0 : 1));
          all[opening].jump = all.size();
        }
        add(kJoin, index);
      } else if (op == kLoopEndOp) {
        const size_t start = add(kLoopStart, scopes_.start_of(index));
        add_scope(scopes_.first_scope_of(index));
        const size_t end = add(kLoopEnd, index);
        all[start].jump = end;
        all[end].jump = start;
      } else {
        add(kNode, index);
      }
    }
  }

  const Graph& graph_;
  Scopes scopes_;
  Listing& listing_;
  std::unordered_map<std::string_view, size_t> slots_;
};

}  // namespace

Listing::Listing(const Graph& graph) {
  Lister(graph, *this).run();
}

}  // namespace bitfold
