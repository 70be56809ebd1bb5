#include "measure/outputs.h"

#include <algorithm>

#include "runtime/session.h"

namespace bitfold {
namespace {

/// What one call adds to an output's array, without the rows that only filled a fixed batch.
Tensor entries_of_call(const Tensor& output, const Batch& batch, bool whole_feed) {
  if (whole_feed || output.rank() == 0) {
    Shape shape = output.shape();
    shape.insert(shape.begin(), 1);
    return output.reshaped(shape).copy();
  }
  const bool batched = output.shape()[0] == batch.inputs[0].shape()[0];
  return (batched ? output.rows(0, batch.count) : output).copy();
}

bool can_concatenate(const std::vector<Tensor>& pieces) {
  const Shape& first = pieces[0].shape();
  return std::all_of(pieces.begin(), pieces.end(), [&](const Tensor& piece) {
    return std::equal(first.begin() + 1, first.end(), piece.shape().begin() + 1,
                      piece.shape().end());
  });
}

Tensor concatenate_pieces(std::vector<Tensor> pieces) {
  Shape shape = pieces[0].shape();
  shape[0] = 0;
  for (const Tensor& piece : pieces) shape[0] += piece.shape()[0];
  Tensor whole(pieces[0].dtype(), shape);
  std::byte* next = whole.data();
  for (Tensor& piece : pieces) {
    next = std::copy_n(piece.data(), piece.bytes(), next);
    piece = {};
  }
  return whole;
}

}  // namespace

std::vector<NamedArray> collect_outputs(const Model& model, const Dataset& data, ThreadPool& pool,
                                        const Progress& progress) {
  Session session(model, pool);
  std::vector<std::vector<Tensor>> pieces(model.outputs().size());
  int64_t done = 0;
  progress("Running", done, data.size());
  for_each_batch(data, pool, [&](const Batch& batch) {
    const std::span<const Tensor> outputs = session.run(batch.inputs);
    for (size_t i = 0; i < outputs.size(); ++i) {
      pieces[i].push_back(entries_of_call(outputs[i], batch, data.whole_feeds()));
    }
    progress("Running", done += batch.count, data.size());
  });

  std::vector<NamedArray> arrays;
  for (size_t i = 0; i < pieces.size(); ++i) {
    const std::string& name = model.outputs()[i].name;
    if (can_concatenate(pieces[i])) {
      arrays.push_back({name, concatenate_pieces(std::move(pieces[i]))});
      continue;
    }
    for (size_t call = 0; call < pieces[i].size(); ++call) {
      arrays.push_back({fmt::format("{}/{}", name, call), pieces[i][call]});
    }
  }
  return arrays;
}

}  // namespace bitfold
