#include <cstdlib>
#include <string_view>

#include "launch.h"

namespace bitfold::cli {

std::unique_ptr<Launch> join_launch(std::vector<std::string>& warnings) {
  const char* processes = std::getenv("OMPI_COMM_WORLD_SIZE");
  if (processes != nullptr && std::string_view(processes) != "1") {
    warnings.emplace_back(
        "this build has no MPI, so each process did all the work; build with -DBITFOLD_MPI=ON");
  }
  return std::make_unique<Launch>();
}

}  // namespace bitfold::cli
