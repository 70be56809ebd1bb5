// How this process was started: alone, or as one of several by an MPI launcher. A binary links
// either mpi.cpp or without_mpi.cpp.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/error.h"

namespace bitfold::cli {

/// As it stands, a process that is alone. While one of several lives, it is the cluster().
class Launch {
 public:
  Launch() = default;
  Launch(const Launch&) = delete;
  Launch& operator=(const Launch&) = delete;
  virtual ~Launch() = default;

  /// This process's share of the cores, or 0 for all that it may use.
  virtual int default_threads() const { return 0; }

  /// Every process ends its work with this, whether it failed or not. If any did, all get the error
  /// of the first.
  virtual std::optional<Error> conclude(std::optional<Error> error) { return error; }
};

std::unique_ptr<Launch> join_launch(std::vector<std::string>& warnings);

}  // namespace bitfold::cli
