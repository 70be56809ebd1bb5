// bitfold.Attention is `softmax(scale q k' + bias) v` on stacks of matrices. It reads its operands
// and writes its result through Transposes that leave the last axis in place, and so cost nothing.
#pragma once

#include <array>
#include <string_view>

namespace bitfold {

inline constexpr std::string_view kAttentionOp = "bitfold.Attention";

/// The attributes that hold the `perm` of q, k and v, and that of the result.
inline constexpr std::array<std::string_view, 3> kOperandPerms{"q_perm", "k_perm", "v_perm"};
inline constexpr std::string_view kResultPerm = "y_perm";

inline constexpr size_t kAttentionBias = 3;

}  // namespace bitfold
