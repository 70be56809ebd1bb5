#include "kernels/peak.h"

#include <algorithm>
#include <chrono>

namespace bitfold {

double measure_int8_peak(const KernelSet& kernels) {
  using Clock = std::chrono::steady_clock;
  const auto deadline = Clock::now() + std::chrono::milliseconds(30);
  double best = 0;
  for (auto start = Clock::now(); start < deadline; start = Clock::now()) {
    const auto products = static_cast<double>(kernels.spin_dot_products(50'000));
    const std::chrono::duration<double, std::nano> elapsed = Clock::now() - start;
    best = std::max(best, products / elapsed.count());
  }
  return best;
}

}  // namespace bitfold
