#include "kernels/kernel_set.h"

#if defined(__x86_64__)
#include <cpuid.h>
#endif

#include <cstdlib>
#include <string>
#include <vector>

#include "base/error.h"

namespace bitfold {

// clang-format off
namespace scalar { extern const KernelSet kTable; }
namespace avx2 { extern const KernelSet kTable; }
namespace avxvnni { extern const KernelSet kTable; }
namespace avx512vnni { extern const KernelSet kTable; }
// clang-format on

namespace {

std::vector<const KernelSet*> detect_kernel_sets() {
  std::vector<const KernelSet*> sets{&scalar::kTable};
#if defined(__x86_64__)
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return sets;
  sets.push_back(&avx2::kTable);
  unsigned eax = 0;
  unsigned unused = 0;
  if (__get_cpuid_count(7, 1, &eax, &unused, &unused, &unused) != 0 && (eax & bit_AVXVNNI) != 0) {
    sets.push_back(&avxvnni::kTable);
  }
  if (__builtin_cpu_supports("avx512vnni") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl") &&
      __builtin_cpu_supports("bmi2")) {
    sets.push_back(&avx512vnni::kTable);
  }
#endif
  return sets;
}

}  // namespace

std::span<const KernelSet* const> supported_kernel_sets() {
  static const std::vector<const KernelSet*> kSets = detect_kernel_sets();
  return kSets;
}

bool gains_by_paired_products() {
#if defined(__x86_64__)
  return __builtin_cpu_is("amd");
#else
  return false;
#endif
}

const KernelSet& default_kernel_set() {
  const char* wanted = std::getenv("BITFOLD_ISA");
  if (wanted == nullptr || *wanted == '\0') return *supported_kernel_sets().back();
  std::string names;
  for (const KernelSet* set : supported_kernel_sets()) {
    if (std::string_view(wanted) == set->name) return *set;
    names += fmt::format("{}{}", names.empty() ? "" : ", ", set->name);
  }
  bad_input("BITFOLD_ISA is '{}', which this CPU lacks; unset it, or choose from {}", wanted,
            names);
}

}  // namespace bitfold
