// The quantizer and lowering must agree on what an activation is, or the kernel of a layer would
// not take in what the quantizer left unrounded for it.
#pragma once

#include "graph/links.h"

namespace bitfold {

/// The Sigmoid whose only use is that `node` multiplies it by its own input, as in SiLU; else null.
const Node* swish_gate(const Links& links, const Node& node);

}  // namespace bitfold
