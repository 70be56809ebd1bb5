// Operators that only give their input another shape, and so take no time and no memory.
#include <array>
#include <utility>

#include "graph/inner_form.h"
#include "ops/arguments.h"
#include "ops/families.h"

namespace bitfold {
namespace {

Step bind_alias(const Binding& /*binding*/) {
  return {};
}

std::vector<ValueType> reshaped_first(const Site& site, std::optional<Dims> dims) {
  return {{site.dtype(0), std::move(dims), site.type(0).elements}};
}

std::vector<ValueType> infer_identity(const Site& site) {
  return {site.type(0)};
}

std::vector<ValueType> infer_reshape(const Site& site) {
  const Dims& from = site.dims(0);
  const std::optional<Dims> wanted = list_entries(site, 1);
  if (!wanted) return reshaped_first(site, std::nullopt);
  const auto reject = [&] {
    bad_input("cannot reshape {} to {}", dims_text(from), dims_text(*wanted));
  };
  const bool zero_copies = site.node.get<int64_t>("allowzero", 0) == 0;

  // A copied size is left out of both counts, so that the rest follows even if it is unknown.
  Dims to = *wanted;
  Dims uncopied = from;
  Dim stated = 1;
  Dim* rest = nullptr;
  for (size_t i = 0; i < to.size(); ++i) {
    if (to[i] == 0 && zero_copies) {
      if (i >= from.size()) reject();
      to[i] = std::exchange(uncopied[i], 1);
    } else if (to[i] == -1 && rest == nullptr) {
      rest = &to[i];
    } else {
      if (to[i].is_number() && to[i].value() < 0) reject();
      stated = stated * to[i];
    }
  }
  if (rest != nullptr) {
    if (stated == 0) reject();
    *rest = product_of(uncopied) / stated;
  }
  if (conflict(product_of(from), product_of(to))) reject();
  return reshaped_first(site, std::move(to));
}

std::vector<ValueType> infer_flatten(const Site& site) {
  const std::span<const Dim> dims = site.dims(0);
  auto axis = site.node.get<int64_t>("axis", 1);
  if (axis != std::ssize(dims)) axis = resolve_axis(axis, std::ssize(dims));
  return reshaped_first(site, Dims{product_of(dims.first(axis)), product_of(dims.subspan(axis))});
}

std::vector<ValueType> infer_squeeze(const Site& site) {
  const Dims& from = site.dims(0);
  Dims to = from;
  const auto axes = site.has(1) ? list_numbers(site, 1) : std::vector<int64_t>();
  if (!axes) return reshaped_first(site, std::nullopt);
  if (axes->empty()) {
    // Any symbol may turn out to be 1.
    if (!site.type(0).is_concrete()) return reshaped_first(site, std::nullopt);
    std::erase(to, Dim(1));
    return reshaped_first(site, std::move(to));
  }
  const std::vector<bool> is_dropped = axis_mask(*axes, std::ssize(from));
  to.clear();
  for (size_t i = 0; i < from.size(); ++i) {
    if (!is_dropped[i]) {
      to.push_back(from[i]);
    } else if (conflict(from[i], 1)) {
      bad_input("cannot squeeze axis {} of {}", i, dims_text(from));
    }
  }
  return reshaped_first(site, std::move(to));
}

std::vector<ValueType> infer_unsqueeze(const Site& site) {
  const Dims& from = site.dims(0);
  const std::optional<std::vector<int64_t>> axes = list_numbers(site, 1);
  if (!axes) return reshaped_first(site, std::nullopt);
  Dims to;
  auto next = from.begin();
  for (const bool is_new : axis_mask(*axes, std::ssize(from) + std::ssize(*axes))) {
    to.push_back(is_new ? 1 : *next++);
  }
  return reshaped_first(site, std::move(to));
}

}  // namespace

std::span<const Operator> reshape_operators() {
  static constexpr std::array kOperators{
      Operator{"Identity", infer_identity, bind_alias},
      Operator{"Reshape", infer_reshape, bind_alias},
      Operator{kTableOp, infer_reshape, bind_alias},
      Operator{"Flatten", infer_flatten, bind_alias},
      Operator{"Squeeze", infer_squeeze, bind_alias},
      Operator{"Unsqueeze", infer_unsqueeze, bind_alias},
  };
  return kOperators;
}

}  // namespace bitfold
