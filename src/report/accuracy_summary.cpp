// The summaries of `quantize` and `eval`.
#include <algorithm>
#include <map>

#include "data/text.h"
#include "quantize/budget.h"
#include "report/summary.h"
#include "report/table.h"
#include "report/wording.h"

namespace bitfold {
namespace {

constexpr size_t kNamesShown = 3;

std::string percent_text(double percent) {
  return fmt::format("{:.2f}%", percent);
}

std::string decibels_text(double decibels) {
  return decibels >= kMaxSqnrDb ? "exact" : fmt::format("{:.1f} dB", decibels);
}

std::string drop_text(const AccuracyDrop& drop) {
  return fmt::format("{:.2f} points (95% interval {:.2f} to {:.2f})", drop.points,
                     drop.interval.low, drop.interval.high);
}

std::string ratio_text(double before, double after, std::string_view less, std::string_view more) {
  const bool fell = after <= before;
  return fmt::format("{:.2f}x {}", fell ? before / after : after / before, fell ? less : more);
}

std::string changes_table(const QuantizeResult& result) {
  Table table("lrrl");
  table.add({"", "before", "after"});
  table.add({"Size", bytes_text(result.bytes_before), bytes_text(result.bytes_after),
             ratio_text(static_cast<double>(result.bytes_before),
                        static_cast<double>(result.bytes_after), "smaller", "larger")});
  if (result.evaluation && result.evaluation->against) {
    const Comparison& against = *result.evaluation->against;
    if (against.drop && result.evaluation->accuracy) {
      table.add({"Accuracy", percent_text(against.drop->reference_accuracy),
                 percent_text(*result.evaluation->accuracy), "drop " + drop_text(*against.drop)});
    }
    if (against.agreement) table.add({"Agreement", "", percent_text(*against.agreement)});
    table.add({"Output SQNR", "", decibels_text(against.min_sqnr_db)});
  }
  if (const std::optional<LatencyChange>& latency = result.latency) {
    table.add({"Latency", milliseconds_text(latency->before_ms),
               milliseconds_text(latency->after_ms),
               fmt::format("{} at batch {}",
                           ratio_text(latency->before_ms, latency->after_ms, "faster", "slower"),
                           latency->batch)});
  }
  return table.text();
}

std::string drift_table(const std::optional<Evaluation>& evaluation) {
  if (!evaluation || !evaluation->against || evaluation->against->drift.empty()) return "";
  Table table("lrr");
  table.add(
      {"Drift over " + count_text(evaluation->samples, "frame"), "first quarter", "last quarter"});
  for (const Drift& drift : evaluation->against->drift) {
    table.add({"  " + short_name(drift.output), decibels_text(drift.early_sqnr_db),
               decibels_text(drift.late_sqnr_db)});
  }
  return '\n' + table.text();
}

std::string search_text(const SearchReport& search) {
  std::string text = fmt::format("Searched for {}: {} tried on {}", name_of(search.goal),
                                 count_text(search.trials, "candidate"),
                                 count_text(search.samples, "other sample"));
  if (search.steps_back > 0) text += fmt::format(", {} failed verification", search.steps_back);
  return text + '\n';
}

/// Nothing if all layers are alike. Those of the commonest kind share a row, unless they are few.
std::string layer_choices(const std::vector<LayerResult>& layers) {
  constexpr int64_t kMostListed = 8;
  using Cells = std::vector<std::string>;
  const auto choice_of = [](const LayerResult& layer) {
    return Cells{layer.algorithm == "direct" ? layer.scheme : layer.scheme + ", " + layer.algorithm,
                 std::to_string(layer.weight_bits), std::to_string(layer.activation_bits),
                 layer.reason};
  };
  std::map<Cells, int64_t> counts;
  for (const LayerResult& layer : layers) ++counts[choice_of(layer)];
  if (counts.empty() || (counts.size() == 1 && layers[0].reason.empty())) return "";
  const auto commonest =
      *std::ranges::max_element(counts, {}, [](const auto& entry) { return entry.second; });
  const bool folds = commonest.second > kMostListed;

  Table table("llrrl");
  const auto add = [&](const std::string& name, Cells cells) {
    cells.insert(cells.begin(), "  " + name);
    table.add(std::move(cells));
  };
  table.add({"Layers", "scheme", "weight bits", "input bits"});
  for (const LayerResult& layer : layers) {
    if (!folds || choice_of(layer) != commonest.first)
      add(short_name(layer.name), choice_of(layer));
  }
  if (folds) add(count_text(commonest.second, "other"), commonest.first);
  return '\n' + table.text();
}

std::string worst_layers(std::vector<LayerResult> layers) {
  std::erase_if(layers, [](const LayerResult& layer) { return layer.scheme == "float"; });
  if (layers.empty()) return "";
  const auto quality = [](const LayerResult& layer) {
    return std::pair(layer.sqnr_db.value_or(kMaxSqnrDb), layer.weight_sqnr_db);
  };
  std::stable_sort(layers.begin(), layers.end(), [&](const LayerResult& a, const LayerResult& b) {
    return quality(a) < quality(b);
  });
  layers.resize(std::min(layers.size(), kNamesShown));
  Table table("llrr");
  table.add({"Worst layers", "", layers[0].sqnr_db ? "output SQNR" : "", "weight SQNR"});
  for (const LayerResult& layer : layers) {
    table.add({"  " + short_name(layer.name), layer.op,
               layer.sqnr_db ? decibels_text(*layer.sqnr_db) : "",
               decibels_text(layer.weight_sqnr_db)});
  }
  return '\n' + table.text();
}

std::string float_nodes_by_reason(const std::vector<FloatNode>& nodes) {
  if (nodes.empty()) return "\nNothing stayed in float.\n";
  std::map<std::string, std::vector<std::string>> by_reason;
  for (const FloatNode& node : nodes) {
    by_reason[node.reason].push_back(fmt::format("{} ({})", short_name(node.name), node.op));
  }
  std::string text = "\nIn float\n";
  for (auto& [reason, names] : by_reason) {
    const size_t hidden = names.size() - std::min(names.size(), kNamesShown);
    names.resize(names.size() - hidden);
    text += fmt::format("  {}{}: {}\n", printable(join(names, ", ")),
                        hidden > 0 ? fmt::format(" and {} more", hidden) : "", printable(reason));
  }
  return text;
}

std::string verdict(const QuantizeResult& result) {
  if (!result.within_budget || !result.evaluation) {
    return "Unverified: give --data to measure what was lost.\n";
  }
  std::vector<std::string> limits;
  if (const std::optional<double> drop = result.budget.max_drop) {
    limits.push_back(fmt::format("a drop of at most {:g} points", *drop));
  }
  if (const std::optional<double> sqnr = result.budget.min_sqnr_db) {
    limits.push_back(fmt::format("at least {:g} dB on every output", *sqnr));
  } else if (worst_unscored(*result.evaluation)) {
    limits.push_back(fmt::format("at least {:g} dB on other outputs", kDefaultSqnrDb));
  }
  return fmt::format("{} the budget ({}) on {}.\n", *result.within_budget ? "Within" : "Outside",
                     join(limits, " and "),
                     count_text(result.evaluation->samples, "held-out sample"));
}

}  // namespace

std::string summary_of(const QuantizeResult& result) {
  std::string heading = "Scheme: " + result.scheme;
  if (result.calibration_samples > 0) {
    heading += ", calibrated on " + count_text(result.calibration_samples, "sample");
  }
  return fmt::format("{}\n{}{}\n{}{}{}{}{}", heading,
                     result.search ? search_text(*result.search) : "", stages_text(result),
                     changes_table(result) + drift_table(result.evaluation),
                     layer_choices(result.layers), worst_layers(result.layers),
                     float_nodes_by_reason(result.float_nodes), verdict(result));
}

std::string summary_of(const Evaluation& result) {
  Table figures("ll");
  figures.add({"Samples", count_text(result.samples)});
  figures.add({"Accuracy", result.accuracy ? percent_text(*result.accuracy) : "not measured"});
  if (!result.against) return figures.text();

  const Comparison& against = *result.against;
  if (against.drop) {
    figures.add({"Reference", percent_text(against.drop->reference_accuracy)});
    figures.add({"Drop", drop_text(*against.drop)});
  }
  if (against.agreement) figures.add({"Agreement", percent_text(*against.agreement)});
  Table outputs("lrr");
  outputs.add({"Output", "SQNR", "largest error"});
  for (const OutputError& error : against.outputs) {
    outputs.add({short_name(error.label()), decibels_text(error.sqnr_db),
                 fmt::format("{:.3g}", error.max_abs_error)});
  }
  return figures.text() + '\n' + outputs.text() + drift_table(result);
}

}  // namespace bitfold
