// The processes that share one command, as under mpirun. All take the same steps on the same files,
// each on its share of the samples, and add up what they find. Without a launcher there is one.
#pragma once

#include <cstdint>
#include <span>

namespace bitfold {

/// Every process must make the same calls in the same order, and gets the same bits from them.
class Cluster {
 public:
  Cluster() = default;
  Cluster(const Cluster&) = delete;
  Cluster& operator=(const Cluster&) = delete;
  virtual ~Cluster() = default;

  virtual int rank() const { return 0; }
  virtual int size() const { return 1; }
  /// The first process alone writes files and prints.
  bool leads() const { return rank() == 0; }

  /// Each replaces the values by their sum, or their largest, over all processes.
  virtual void sum(std::span<float> /*values*/) const {}
  virtual void sum(std::span<double> /*values*/) const {}
  virtual void maximize(std::span<float> /*values*/) const {}
  /// Gives every process the leader's bytes.
  virtual void broadcast(std::span<std::byte> /*bytes*/) const {}
};

const Cluster& cluster();

/// `joined` must outlive all later work. Null returns to a single process.
void set_cluster(const Cluster* joined);

}  // namespace bitfold
