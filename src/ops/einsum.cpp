#include "ops/einsum.h"

#include <algorithm>
#include <cctype>

namespace bitfold {

Equation equation_of(const Node& node, const std::vector<size_t>& ranks) {
  constexpr std::string_view kEllipsisLabels = "0123456789";
  std::string text = node.get<std::string>("equation");
  std::erase(text, ' ');
  const auto expect = [&](bool holds) {
    if (!holds) bad_input("equation '{}' is malformed, or does not fit the inputs", text);
  };
  // Ellipses line up at their ends, as shapes do when they broadcast.
  const auto labels_of = [&](std::string term, size_t spanned) {
    const size_t dots = term.find("...");
    if (dots != std::string::npos) term.erase(dots, 3);
    expect(spanned <= kEllipsisLabels.size() &&
           std::ranges::all_of(term, [](unsigned char c) { return std::isalpha(c) != 0; }));
    if (dots == std::string::npos) return term;
    return term.insert(dots, kEllipsisLabels.substr(kEllipsisLabels.size() - spanned));
  };

  const size_t arrow = text.find("->");
  const std::string terms = text.substr(0, arrow);
  expect(std::ranges::count(terms, ',') + 1 == std::ssize(ranks));
  Equation equation;
  std::string all;
  size_t widest = 0;
  size_t begin = 0;
  for (const size_t rank : ranks) {
    const std::string term = terms.substr(begin, terms.find(',', begin) - begin);
    begin += term.size() + 1;
    const size_t spanned = rank - labels_of(term, 0).size();
    all += equation.inputs.emplace_back(labels_of(term, spanned));
    expect(equation.inputs.back().size() == rank);
    widest = std::max(widest, spanned);
  }

  // With no arrow, the output has the letters that occur once, in the order of the alphabet.
  std::string implied = "...";
  for (char label = 'A'; label <= 'z'; ++label) {
    if (std::ranges::count(all, label) == 1) implied += label;
  }
  equation.output =
      labels_of(arrow == std::string::npos ? implied : text.substr(arrow + 2), widest);
  for (const char label : equation.output) {
    expect(all.find(label) != std::string::npos && std::ranges::count(equation.output, label) == 1);
  }
  return equation;
}

}  // namespace bitfold
