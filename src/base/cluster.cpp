#include "base/cluster.h"

namespace bitfold {
namespace {

const Cluster* joined_cluster = nullptr;

}  // namespace

const Cluster& cluster() {
  static const Cluster kAlone;
  return joined_cluster != nullptr ? *joined_cluster : kAlone;
}

void set_cluster(const Cluster* joined) {
  joined_cluster = joined;
}

}  // namespace bitfold
