#include "train/kernels/training_kernels.h"

#include <string_view>

#include "kernels/kernel_set.h"

namespace bitfold {

// clang-format off
namespace train_scalar { extern const TrainingKernels kTable; }
namespace train_avx2 { extern const TrainingKernels kTable; }
namespace train_avx512 { extern const TrainingKernels kTable; }
namespace train_avx512bf16 { extern const TrainingKernels kTable; }
// clang-format on

const TrainingKernels& training_kernels([[maybe_unused]] const KernelSet& set,
                                        [[maybe_unused]] bool bfloat16) {
#if defined(__x86_64__)
  const std::string_view name = set.name;
  if (name.starts_with("avx512")) {
    return bfloat16 && __builtin_cpu_supports("avx512bf16") ? train_avx512bf16::kTable
                                                            : train_avx512::kTable;
  }
  if (name.starts_with("avx")) return train_avx2::kTable;
#endif
  return train_scalar::kTable;
}

}  // namespace bitfold
