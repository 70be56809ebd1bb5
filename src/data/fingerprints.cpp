#include "data/fingerprints.h"

#include <unordered_set>

#include "data/files.h"

namespace bitfold {

std::vector<size_t> fingerprints(const Dataset& data, ThreadPool& pool, bool with_labels) {
  std::vector<size_t> hashes;
  for_each_batch(data, pool, [&](const Batch& batch) {
    for (int64_t row = 0; row < batch.count; ++row) {
      size_t& hash = hashes.emplace_back(with_labels && data.has_labels() ? batch.labels[row] : 0);
      for (const Tensor& input : batch.inputs) {
        const bool batched = !data.whole_feeds() && input.rank() > 0 && input.shape()[0] > row;
        hash = 31 * hash +
               std::hash<std::string_view>()(text_of(batched ? input.rows(row, row + 1) : input));
      }
    }
  });
  return hashes;
}

std::vector<int64_t> unmatched(const std::vector<size_t>& hashes,
                               const std::vector<size_t>& others) {
  const std::unordered_set<size_t> known(others.begin(), others.end());
  std::vector<int64_t> places;
  for (int64_t i = 0; i < std::ssize(hashes); ++i) {
    if (!known.contains(hashes[i])) places.push_back(i);
  }
  return places;
}

}  // namespace bitfold
