#include "text/post_processor.h"

#include <algorithm>

#include "base/error.h"

namespace bitfold {

PostProcessor::PostProcessor(const Description& stage, const Description& truncation)
    : layouts_{Layout{{0}}, Layout{{0}, {1, {}, 1}}},
      cuts_left_(member_or<std::string>(truncation, "direction", "") == "Left") {
  std::vector<const Description*> steps = steps_of(stage, "processors");
  // That one changes only the tokens' offsets.
  std::erase_if(steps,
                [](const Description* step) { return string_of(step->at("type")) == "ByteLevel"; });
  if (steps.size() > 1) bad_input("several post-processors that add tokens are not supported");
  if (!steps.empty()) layouts_ = layouts_of(*steps[0]);

  const auto strategy = member_or<std::string>(truncation, "strategy", "");
  if (strategy == "OnlyFirst") cut_only_ = 0;
  if (strategy == "OnlySecond") cut_only_ = 1;
}

std::array<PostProcessor::Layout, 2> PostProcessor::layouts_of(const Description& step) {
  const std::string_view type = string_of(step.at("type"));
  if (type == "TemplateProcessing") return {template_layout(step, 1), template_layout(step, 2)};
  if (type != "BertProcessing" && type != "RobertaProcessing") {
    bad_input("the post-processor '{}' is not supported", type);
  }
  const Slot start{.ids = {id_of(step.at("cls").at(1))}};
  const Slot end{.ids = {id_of(step.at("sep").at(1))}};
  return {Layout{start, {0}, end}, type == "BertProcessing"
                                       ? Layout{start, {0}, end, {1, {}, 1}, {{}, end.ids, 1}}
                                       : Layout{start, {0}, end, end, {1}, end}};
}

PostProcessor::Layout PostProcessor::template_layout(const Description& step, size_t texts) {
  Layout layout;
  for (const Description& item : step.at(texts == 1 ? "single" : "pair")) {
    const bool is_text = item.contains("Sequence");
    const Description& fields = item.at(is_text ? "Sequence" : "SpecialToken");
    const auto name = fields.at("id").get<std::string>();
    Slot& slot = layout.emplace_back(Slot{.type = id_of(fields.at("type_id"))});
    if (is_text) {
      slot.text = name == "A" ? 0 : 1;
      if (slot.text >= texts) bad_input("the template for one text refers to a second");
      continue;
    }
    for (const Description& id : step.at("special_tokens").at(name).at("ids")) {
      slot.ids.push_back(id_of(id));
    }
  }
  return layout;
}

std::array<int64_t, 2> PostProcessor::shares(std::array<int64_t, 2> lengths, int64_t room) const {
  if (cut_only_) {
    lengths[*cut_only_] = room - lengths[1 - *cut_only_];
    if (lengths[*cut_only_] < 1) {
      bad_input("it is too long, and the tokenizer may cut only the {} text",
                cut_only_ == 0 ? "first" : "second");
    }
    return lengths;
  }
  const size_t shorter = lengths[0] > lengths[1] ? 1 : 0;
  lengths[shorter] = std::min(lengths[shorter], room / 2);
  lengths[1 - shorter] = room - lengths[shorter];
  return lengths;
}

Encoding PostProcessor::assemble(std::span<const std::vector<int32_t>> texts,
                                 int64_t max_length) const {
  const Layout& layout = layouts_.at(texts.size() - 1);
  int64_t room = max_length;
  for (const Slot& slot : layout) room -= std::ssize(slot.ids);
  if (room < 1) bad_input("a length of {} leaves no room beside the special tokens", max_length);
  std::array<int64_t, 2> lengths{std::ssize(texts[0]), texts.size() > 1 ? std::ssize(texts[1]) : 0};
  Encoding encoding{.truncated = lengths[0] + lengths[1] > room};
  if (encoding.truncated) lengths = shares(lengths, room);

  for (const Slot& slot : layout) {
    std::span<const int32_t> ids = slot.text ? texts[*slot.text] : slot.ids;
    if (slot.text) {
      ids = cuts_left_ ? ids.last(lengths[*slot.text]) : ids.first(lengths[*slot.text]);
    }
    encoding.ids.insert(encoding.ids.end(), ids.begin(), ids.end());
    encoding.types.resize(encoding.ids.size(), slot.type);
  }
  return encoding;
}

}  // namespace bitfold
